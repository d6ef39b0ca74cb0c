//! Selects the events to show to people, who cannot read ten events a second.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use model::{Event, FairMap, WallTime, event::Body};

/// The latest important events.
#[derive(Default)]
pub struct Recent {
    /// The keys sort the newest event first, so that the cap evicts the oldest.
    events: FairMap<Reverse<u64>, Event>,
    serial: u64,
}

impl Recent {
    const MAX_EVENTS: usize = 50;

    /// Keeps the event if it is important.
    pub fn note(&mut self, event: &Event) {
        if !event.body.severity().is_important() {
            return;
        }
        if let Body::ConfigLoad(load) = &event.body {
            // Keep only the latest failure for each file, so that retries evict nothing else.
            self.events.retain(|_, old| {
                let Body::ConfigLoad(old_load) = &old.body else { return true };
                old_load.path != load.path || old.cgroup != event.cgroup
            });
        }
        self.serial += 1;
        self.events.insert(event.holder(), Reverse(self.serial), event.clone());
        self.events.evict_beyond(Self::MAX_EVENTS);
    }

    /// Returns the events, oldest first.
    pub fn events(&self) -> Vec<Event> {
        self.events.values().rev().cloned().collect()
    }
}

/// Hides the loads of a storm once the storm has been reported.
#[derive(Default)]
pub struct StormSuppressor {
    /// The time of the latest load of each storm, by cgroup and path.
    last_loads: HashMap<(Option<String>, String), WallTime>,
}

impl StormSuppressor {
    /// A pause of this length ends a storm, so the next load is shown again.
    const STORM_TIMEOUT: Duration = Duration::from_secs(2);

    /// Returns true if `event` should be hidden, because it is only one more load of a storm.
    pub fn suppresses(&mut self, event: &Event) -> bool {
        let is_recent = |last: WallTime| {
            Duration::from_nanos(last.0.abs_diff(event.time.0)) < Self::STORM_TIMEOUT
        };

        if let Body::ConfigStorm(storm) = &event.body {
            self.last_loads.retain(|_, last| is_recent(*last));
            self.last_loads.insert((event.cgroup.clone(), storm.path.clone()), event.time);
            return false;
        }

        let Body::ConfigLoad(load) = &event.body else { return false };
        let key = (event.cgroup.clone(), load.path.clone());
        let Some(last) = self.last_loads.get_mut(&key) else { return false };
        if !is_recent(*last) {
            return false;
        }
        *last = event.time;
        // The first load of a new version is shown even during a storm.
        load.reload_lag_ns.is_none()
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
        for second in 0..100 {
            recent.note(&load(second, Some(LoadError::ParseFailed)));
        }
        recent.note(&load(100, None));
        assert_eq!(recent.events(), [example("oom.kill"), load(99, Some(LoadError::ParseFailed))]);
    }

    #[test]
    fn a_flood_of_updates_does_not_push_out_a_kill() {
        let mut recent = Recent::default();
        recent.note(&example("oom.kill"));
        for _ in 0..100 {
            recent.note(&example("config.update"));
        }
        assert_eq!(recent.events().len(), 50);
        assert_eq!(recent.events()[0], example("oom.kill"));
    }

    #[test]
    fn a_storms_loads_are_absorbed_until_it_pauses() {
        let mut storms = StormSuppressor::default();
        let events =
            [load(0, None), example("config.storm"), load(1, None), load(2, None), load(9, None)];
        assert_eq!(
            events.map(|event| storms.suppresses(&event)),
            [false, false, true, true, false]
        );
    }
}
