//! Tests that names stay text, that pages stay small, and that each form has the whole story.

use model::{
    Event,
    advice::{Advice, Explanation, LimitField, MemoryKind, Purpose, RaiseLimit},
    event::{Body, Frame, examples},
};
use proptest::prelude::*;
use pulldown_cmark::{Event as Part, Options, Parser, Tag};
use serde_json::{Value, json};

use super::*;
use crate::story::Report;

const HOSTILE: &str = "</style></title><script>alert(1)</script>\"'><img src=x> ![a](http://x) *b* `c`| ```\n# d &lt;";

fn kill() -> Event {
    let mut kill = examples().into_iter().find(|event| event.body.name() == "oom.kill").unwrap();
    let Body::OomKill(death) = &mut kill.body else { unreachable!() };
    let first = death.history[0];
    death.history.insert(0, model::event::HistoryPoint { seconds_before: 60.0, ..first });
    kill
}

fn report(event: Event) -> Report {
    let name = event.names.as_ref().and_then(|names| names.container.clone()).unwrap();
    let raise = RaiseLimit {
        cgroup: "/app".into(),
        from: model::Bytes(4),
        to: model::Bytes::mib(288),
        field: Some(LimitField::Container { name }),
        purpose: Purpose::FitNeed,
    };
    let advice = vec![Advice::ReleaseSite, Advice::RaiseLimit(raise)];
    let earlier = |earlier: Event| Event { time: model::WallTime(0), ..earlier };
    Report::new(
        event,
        examples().into_iter().map(earlier).collect(),
        &Explanation { filled_by: Some(MemoryKind::Zswap), advice },
    )
}

/// Puts `text` into every field of the report that takes it.
fn with_every_name(report: &Report, text: &str) -> Report {
    fn pointers(value: &Value, pointer: &str) -> Vec<String> {
        let below = |(key, item): (String, _)| pointers(item, &format!("{pointer}/{key}"));
        match value {
            Value::String(_) => vec![pointer.into()],
            Value::Array(items) => {
                (0..).map(|at: u32| at.to_string()).zip(items).flat_map(below).collect()
            }
            Value::Object(fields) => {
                fields.keys().cloned().zip(fields.values()).flat_map(below).collect()
            }
            _ => Vec::new(),
        }
    }
    let mut json = report.json();
    for pointer in pointers(&json, "") {
        let earlier = std::mem::replace(json.pointer_mut(&pointer).unwrap(), text.into());
        if Report::from_json(&json).is_none_or(|read| read.json() != json) {
            *json.pointer_mut(&pointer).unwrap() = earlier;
        }
    }
    Report::from_json(&json).unwrap()
}

/// The text that a reader of Markdown shows. This fails at anything that would be more than text.
fn shown(markdown: &str) -> String {
    let mut text = String::new();
    for part in Parser::new_ext(markdown, Options::all() - Options::ENABLE_SMART_PUNCTUATION) {
        match part {
            Part::Text(words) => text += &words,
            Part::Code(code) => text.extend(["`", &code, "`"]),
            Part::Start(Tag::Link { .. } | Tag::Image { .. } | Tag::Emphasis | Tag::HtmlBlock)
            | Part::Html(_)
            | Part::InlineHtml(_) => panic!("{part:?} in {markdown}"),
            _ => {}
        }
    }
    text
}

#[test]
fn names_like_scripts_stay_text() {
    let report = with_every_name(&report(kill()), HOSTILE);
    let story = report.story().unwrap();
    for html in [Format::Html.page(&story), Format::Html.page_of_text(HOSTILE, HOSTILE)] {
        assert!(!html.contains("<script") && !html.contains("<img"), "{html}");
        assert_eq!(["</style>", "</title>"].map(|tag| html.matches(tag).count()), [1, 1]);
        assert!(html.contains("&#60;script&#62;alert(1)"), "{html}");
    }
    for markdown in [Format::Markdown.page(&story), Format::Markdown.page_of_text("", HOSTILE)] {
        assert!(shown(&markdown).contains("<script>alert(1)</script>"));
    }
}

#[test]
fn the_longest_names_and_deepest_stacks_fit_in_300_kib() {
    let mut report = with_every_name(&report(kill()), &"\"".repeat(4096));
    let Body::OomKill(death) = &mut report.event.body else { unreachable!() };
    let sites = &mut death.sites.as_mut().unwrap().sites;
    let site = sites[0].clone();
    let with_stack = |number| {
        let frame = |depth| Frame::new(&format!("{number}{depth}{}", site.name), "", 1);
        model::event::Site { stack: (0..128).map(frame).collect(), ..site.clone() }
    };
    *sites = (0..10).map(with_stack).collect();
    let page = Format::Html.page(&report.story().unwrap());
    assert!(
        page.contains("class=\"flame\"") && (50 << 10..300 << 10).contains(&page.len()),
        "{}",
        page.len()
    );
}

#[test]
fn each_form_has_every_sentence_and_the_patch() {
    let report = report(kill());
    let story = report.story().unwrap();
    let patch = "kubectl -n shop set resources deployment/web -c app --limits=memory=288Mi --requests=memory=288Mi";
    let sections = [
        story.evidence,
        &story.growth,
        &story.circumstances,
        &story.details,
        &story.lead_up,
        &report.extras.advice,
    ];
    assert!(sections.iter().all(|lines| !lines.is_empty()));

    let letters = |text: &str| text.replace(|one: char| !one.is_alphabetic(), "");
    let html = Format::Html.page(&story).replace("<code>", "").replace("</code>", "");
    for form in [story.text(), shown(&Format::Markdown.page(&story)), html] {
        assert!(form.contains(patch), "{form}");
        for line in sections.into_iter().flatten().chain([&story.opening]) {
            assert!(letters(&form).contains(&letters(line)), "{line} is not in {form}");
        }
    }
}

#[test]
fn a_patch_is_yaml_without_an_owner_and_is_left_out_for_a_name_that_a_shell_would_run() {
    let patch = |owner: Value| {
        let event = Event { owner: serde_json::from_value(owner).unwrap(), ..kill() };
        report(event).extras.patch.map(|patch| patch.text)
    };
    assert!(
        patch(Value::Null).unwrap().starts_with("containers:\n  - name: app\n    resources:\n")
    );
    assert_eq!(patch(json!({"kind": "Deployment", "name": "a;reboot"})), None);
}

#[test]
fn a_chart_splits_the_level_by_kind_and_marks_each_restart() {
    let mut json = report(kill()).json();
    let levels = [(100, 10), (80, 100), (79, 0), (50, 20), (0, 100)];
    let point =
        |(age, mib): (u32, u64)| json!({"seconds_before": age, "unreclaimable_bytes": mib << 20});
    json["history"] = levels.map(point).into();
    json["before"] = json!([]);
    json["limit_bytes"] = (100 << 20).into();
    json["timeline"]["kinds"] = json!([[50, [1, 0, 0, 0, 0]], [0, [1, 3, 0, 0, 0]]]);
    let report = Report::from_json(&json).unwrap();
    let chart = Chart::of(&report.story().unwrap()).unwrap();

    let names: Vec<_> = chart.areas.iter().filter_map(|area| area.name).collect();
    assert_eq!(names, ["Kind not recorded", "Anonymous", "tmpfs and shared"]);
    assert_eq!(chart.areas[2].points, "50,82.14 100,10.71 100,77.68 50,82.14");
    let restart = chart.marks.iter().find(|placed| placed.mark.kind == "restart").unwrap();
    assert_eq!(restart.at.label, "50 s before");
}

#[test]
fn a_chart_ends_at_the_limit_only_if_the_kernel_killed_there_and_gives_that_jump_no_kind() {
    let chart = |scope: &str| {
        let mut json = report(kill()).json();
        let point = |age| json!({"seconds_before": age, "unreclaimable_bytes": 50 << 20});
        json["history"] = [100, 50, 10].map(point).into();
        json["limit_bytes"] = (100 << 20).into();
        json["by"] = Value::Null;
        json["scope"] = scope.into();
        json["timeline"]["kinds"] = json!([[100, [1, 0, 0, 0, 0]], [10, [1, 0, 0, 0, 0]]]);
        Chart::of(&Report::from_json(&json).unwrap().story().unwrap()).unwrap()
    };
    let Chart { outline, dots, areas, note, .. } = chart("cgroup");
    assert_eq!(dots, [(0.0, 55.36), (50.0, 55.36), (90.0, 55.36)]);
    assert_eq!(outline, "0,55.36 50,55.36 90,55.36 98,55.36 100,10.71");
    assert_eq!(areas[0].name, Some("Kind not recorded"));
    assert_eq!(areas[1].points, "0,55.36 50,55.36 90,55.36 98,55.36 98,100 90,100 50,100 0,100");
    assert!(note.contains("from 2 readings") && note.contains("last jump"), "{note}");
    assert_eq!(chart("node").outline, "0,55.36 50,55.36 90,55.36");
}

proptest! {
    #[test]
    fn markdown_shows_any_sentence_as_it_is(sentence in "[!-~]([ -~]|www|://| `){0,40}[!-~]") {
        let without_spaces = |text: &str| text.replace(' ', "");
        let item = format!("- {}", markdown::inline(&sentence));
        prop_assert_eq!(without_spaces(&shown(&item)), without_spaces(&sentence));
    }
}
