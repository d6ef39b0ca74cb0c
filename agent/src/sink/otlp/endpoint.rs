//! The address and the protocol of a collector.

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

/// A collector's URL, as the user gave it. The scheme, the port and the path are optional.
#[derive(Clone, Debug)]
pub struct Endpoint {
    uri: Uri,
    has_scheme: bool,
    /// Whether the path is the complete path for traces. Otherwise `/v1/traces` is appended.
    is_exact: bool,
}

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str =
            "expected a URL such as http://jaeger:4317, with an IPv6 address in brackets";
        let has_scheme = text.contains("://");
        let url = if has_scheme { text.to_owned() } else { format!("http://{text}") };
        let uri: Uri = url.parse().map_err(|_| EXPECTED)?;

        let authority =
            uri.authority().filter(|authority| !authority.host().is_empty()).ok_or(EXPECTED)?;
        if authority.as_str().contains('@') {
            return Err("put credentials in OTEL_EXPORTER_OTLP_HEADERS, not in the URL");
        }
        let has_invalid_port = authority.port().is_none() && authority.as_str() != authority.host();
        let is_http = matches!(uri.scheme_str(), Some("http" | "https"));
        if has_invalid_port || !is_http {
            return Err(EXPECTED);
        }

        let is_exact = uri.path().ends_with("/v1/traces");
        Ok(Self { uri, has_scheme, is_exact })
    }
}

impl Endpoint {
    /// Uses the path unchanged, as the specification requires for
    /// `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT`.
    pub fn exact(self) -> Self {
        Self { is_exact: true, ..self }
    }

    /// Whether the user wrote `http://` or `https://`.
    pub fn has_scheme(&self) -> bool {
        self.has_scheme
    }

    /// Switches to `https`. Use this for an endpoint that was given without a scheme.
    pub fn with_tls(self) -> Self {
        let mut parts = self.uri.clone().into_parts();
        parts.scheme = Some(Scheme::HTTPS);
        Self { uri: Uri::from_parts(parts).unwrap_or(self.uri), ..self }
    }

    pub fn is_secure(&self) -> bool {
        self.uri.scheme_str() == Some("https")
    }

    /// The complete URL to which spans are sent.
    pub(super) fn url(&self, protocol: Protocol) -> String {
        let scheme = self.uri.scheme_str().unwrap_or("http");
        let host = self.uri.host().unwrap_or_default();
        let port = match self.uri.port_u16() {
            Some(port) => format!(":{port}"),
            // A full URL uses the default port of its scheme. A bare host uses OTLP's.
            None if self.has_scheme => String::new(),
            None if protocol == Protocol::Grpc => ":4317".into(),
            None => ":4318".into(),
        };
        let path = match protocol {
            Protocol::Grpc => String::new(),
            Protocol::Http | Protocol::HttpJson if self.is_exact => self.uri.path().into(),
            Protocol::Http | Protocol::HttpJson => {
                format!("{}/v1/traces", self.uri.path().trim_end_matches('/'))
            }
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
