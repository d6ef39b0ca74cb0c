/// One scrape, in the plain text format.
pub struct Metrics(pub String);

impl Metrics {
    /// The value of the one series with this name, less its prefix, and at least these labels.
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

    pub fn of(&self, name: &str, cgroup: &str) -> Option<f64> {
        self.get(name, &[("cgroup", cgroup)])
    }
}
