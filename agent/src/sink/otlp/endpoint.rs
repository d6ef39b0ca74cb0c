//! Where a collector is.

use std::{fmt, str::FromStr};

use hyper::{Uri, http::uri::Scheme};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Grpc,
    Http,
    HttpJson,
}

impl FromStr for Protocol {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name.trim().to_ascii_lowercase().as_str() {
            "grpc" => Ok(Self::Grpc),
            "http/protobuf" | "http" => Ok(Self::Http),
            "http/json" => Ok(Self::HttpJson),
            _ => Err("expected grpc, http/protobuf or http/json"),
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Grpc => "grpc",
            Self::Http => "http/protobuf",
            Self::HttpJson => "http/json",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Endpoint {
    uri: Uri,
    has_scheme: bool,
    /// Whether the path is the traces' own, and not a base for every signal's.
    is_exact: bool,
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected a URL such as http://jaeger:4317, with an IPv6 address in brackets";
        let has_scheme = text.contains("://");
        let uri: Uri = if has_scheme { text.parse() } else { format!("http://{text}").parse() }
            .map_err(|_| EXPECTED)?;
        let authority =
            uri.authority().filter(|authority| !authority.host().is_empty()).ok_or(EXPECTED)?;
        if authority.as_str().contains('@') {
            return Err("put credentials in OTEL_EXPORTER_OTLP_HEADERS, not in the URL");
        }
        if authority.port().is_none() && authority.as_str() != authority.host() {
            return Err(EXPECTED);
        }
        match uri.scheme_str() {
            Some("http" | "https") => {
                Ok(Self { is_exact: uri.path().ends_with("/v1/traces"), uri, has_scheme })
            }

            _ => Err(EXPECTED),
        }
    }
}

impl Endpoint {
    /// Takes the path as it stands, as the specification asks of the variable for traces.
    pub fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    /// Whether the user said `http://` or `https://`.
    pub fn has_scheme(&self) -> bool {
        self.has_scheme
    }

    /// For an endpoint that was given with no scheme.
    pub fn with_tls(self) -> Self {
        let mut parts = self.uri.clone().into_parts();
        parts.scheme = Some(Scheme::HTTPS);
        Self { uri: Uri::from_parts(parts).unwrap_or(self.uri), ..self }
    }

    pub fn is_secure(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    pub(super) fn url(&self, protocol: Protocol) -> String {
        let (scheme, host) =
            (self.uri.scheme_str().unwrap_or("http"), self.uri.host().unwrap_or_default());
        let usual_port =
            (!self.has_scheme).then_some(if protocol == Protocol::Grpc { 4317 } else { 4318 });
        let port =
            self.uri.port_u16().or(usual_port).map(|port| format!(":{port}")).unwrap_or_default();
        let path = match protocol {
            Protocol::Grpc => String::new(),
            _ if self.is_exact => self.uri.path().into(),
            _ => format!("{}/v1/traces", self.uri.path().trim_end_matches('/')),
        };
        format!("{scheme}://{host}{port}{path}")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.uri.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_work_as_people_write_them() {
        let url = |text: &str, protocol| text.parse::<Endpoint>().unwrap().url(protocol);
        assert_eq!(url("jaeger", Protocol::Grpc), "http://jaeger:4317");
        assert_eq!(url("[::1]:9", Protocol::Grpc), "http://[::1]:9");
        assert_eq!(url("jaeger", Protocol::Http), "http://jaeger:4318/v1/traces");
        assert_eq!(url("http://gateway/otlp/", Protocol::Http), "http://gateway/otlp/v1/traces");
        assert_eq!(
            url("http://jaeger:4318/v1/traces", Protocol::Http),
            "http://jaeger:4318/v1/traces"
        );
    }

    #[test]
    fn what_cannot_work_is_refused() {
        for text in [
            "",
            "::1:4317",
            "jaeger:port",
            "jaeger:99999",
            "ftp://jaeger",
            "http://user:secret@jaeger",
        ] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
