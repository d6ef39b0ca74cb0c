//! Reads values from a scrape of the agent's metrics.

/// One scrape, in the plain text format.
pub struct Metrics(pub String);

impl Metrics {
    /// Returns the value of the series that has at least these labels. `name` is given without the
    /// `nodescope_` prefix. Panics if several series match.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let start = format!("nodescope_{name}{{");
        let has_labels = |line: &&str| {
            labels.iter().all(|(label, value)| line.contains(&format!("{label}=\"{value}\"")))
        };
        let lines: Vec<_> =
            self.0.lines().filter(|line| line.starts_with(&start)).filter(has_labels).collect();
        assert!(lines.len() <= 1, "{lines:?}");
        Some(lines.first()?.rsplit(' ').next().unwrap().parse().unwrap())
    }

    /// The value of a series with no labels.
    pub fn bare(&self, name: &str) -> Option<f64> {
        let start = format!("nodescope_{name}");
        let line = self.0.lines().find(|line| line.starts_with(&start))?;
        line.rsplit(' ').next()?.parse().ok()
    }

    /// Returns the value of a cgroup's series.
    pub fn of(&self, name: &str, cgroup: &str) -> Option<f64> {
        self.get(name, &[("cgroup", cgroup)])
    }
}
