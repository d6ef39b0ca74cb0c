//! Choosing among events for people, who cannot read ten a second.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use model::{Event, FairMap, WallTime, event::Body};

/// The latest important events.
#[derive(Default)]
pub struct Recent {
    /// The newest first, so that the cap takes the oldest.
    events: FairMap<Reverse<u64>, Event>,
    serial: u64,
}

impl Recent {
    const KEPT: usize = 50;

    pub fn note(&mut self, event: &Event) {
        if !event.body.severity().is_important() {
            return;
        }
        if let Body::ConfigLoad(load) = &event.body {
            // A program that tries again and again must not push out the rest.
            self.events.retain(|_, old| {
                !matches!(&old.body, Body::ConfigLoad(earlier) if earlier.path == load.path && old.cgroup == event.cgroup)
            });
        }
        self.serial += 1;
        self.events.insert(event.holder(), Reverse(self.serial), event.clone());
        self.events.evict_beyond(Self::KEPT);
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.values().rev().cloned().collect()
    }
}

/// The latest load of each storm that has been announced, by cgroup and path.
#[derive(Default)]
pub struct StormSuppressor(HashMap<(Option<String>, String), WallTime>);

impl StormSuppressor {
    /// After a pause this long, a load is news again.
    const PAUSE: Duration = Duration::from_secs(2);

    /// Whether this is only one more load of a storm.
    pub fn absorbs(&mut self, event: &Event) -> bool {
        let goes_on =
            |last: &WallTime| Duration::from_nanos(last.0.abs_diff(event.time.0)) < Self::PAUSE;
        match &event.body {
            Body::ConfigStorm(storm) => {
                self.0.retain(|_, last| goes_on(last));
                self.0.insert((event.cgroup.clone(), storm.path.clone()), event.time);
                false
            }
            Body::ConfigLoad(load) => {
                let storm = self.0.get_mut(&(event.cgroup.clone(), load.path.clone()));
                let absorbed = storm.filter(|last| goes_on(last)).map(|last| *last = event.time);
                absorbed.is_some() && load.reload_lag_ns.is_none()
            }
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use model::event::{ConfigLoad, LoadError};

    use super::*;

    fn example(name: &str) -> Event {
        model::event::examples().into_iter().find(|event| event.body.name() == name).unwrap()
    }

    fn load(second: u64, error: Option<LoadError>) -> Event {
        let load = ConfigLoad { path: "/app.yaml".into(), error, ..ConfigLoad::default() };
        Event {
            body: Body::ConfigLoad(load.into()),
            time: WallTime(second * 1_000_000_000),
            ..example("config.storm")
        }
    }

    #[test]
    fn failing_again_and_again_does_not_push_out_a_kill() {
        let mut recent = Recent::default();
        recent.note(&example("oom.kill"));
        (0..100).for_each(|second| recent.note(&load(second, Some(LoadError::ParseFailed))));
        recent.note(&load(100, None));
        assert_eq!(recent.events(), [example("oom.kill"), load(99, Some(LoadError::ParseFailed))]);
    }

    #[test]
    fn a_flood_of_updates_does_not_push_out_a_kill() {
        let mut recent = Recent::default();
        recent.note(&example("oom.kill"));
        (0..100).for_each(|_| recent.note(&example("config.update")));
        assert_eq!((recent.events().len(), &recent.events()[0]), (50, &example("oom.kill")));
    }

    #[test]
    fn a_storms_loads_are_absorbed_until_it_pauses() {
        let mut storms = StormSuppressor::default();
        let events =
            [load(0, None), example("config.storm"), load(1, None), load(2, None), load(9, None)];
        assert_eq!(events.map(|event| storms.absorbs(&event)), [false, false, true, true, false]);
    }
}
