use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// What a server answered.
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// When the attempt that it answers began. Count a life that it grants from here.
    pub sent_at: Timestamp,
    pub(super) service: &'static str,
    /// The server did nothing, and asks to be tried again.
    pub(super) refused: bool,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        self.status.is_success()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.body)
    }

    /// The server's clock, to the second.
    pub fn date(&self) -> Option<Timestamp> {
        http_date(self.header("date")?)
    }

    /// A time that the server names, on this machine's clock and erring on the early side.
    pub fn by_our_clock(&self, time: Timestamp) -> Timestamp {
        // The Date header is rounded down to the second.
        let left = self.date().map(|date| time.duration_since(date) - SignedDuration::from_secs(1));
        left.and_then(|left| self.sent_at.checked_add(left).ok()).unwrap_or(time)
    }

    /// Reads the body. The error never quotes it, since it may hold a secret that is new to us.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&self.body)).map_err(|error| {
            let fault = if error.inner().is_data() {
                format!("is not what was expected at `{}`", error.path())
            } else {
                "is not JSON".into()
            };
            Error::new(format!("Unexpected reply from {}", self.service))
                .detail(format!("The reply, with status {}, {fault}.", self.status))
                .remedy("Check that the address is that of the service's API.")
                .uncertain()
        })
    }

    /// The string at a JSON pointer such as `/error/message`, or else the whole body.
    pub fn message(&self, pointer: &str) -> Cow<'_, str> {
        let body: serde_json::Value = self.json().unwrap_or_default();
        body.pointer(pointer)
            .and_then(|found| found.as_str())
            .map_or_else(|| self.text(), |text| text.to_owned().into())
    }

    /// This reply if it is a success, and else an error that quotes it.
    pub fn success(self, summary: impl Into<String>) -> Result<Self> {
        if self.is_success() { Ok(self) } else { Err(self.error(summary)) }
    }

    /// An error that quotes the body.
    pub fn error(&self, summary: impl Into<String>) -> Error {
        self.error_saying(summary, self.text())
    }

    /// An error that quotes the message which the caller found in the body.
    pub fn error_saying(&self, summary: impl Into<String>, message: impl Display) -> Error {
        let error = Error::new(summary).quote(
            format!("The answer from {} was {}: {message}", self.service, self.status).trim_end_matches([':', ' ']),
        );
        match (self.refused, self.is_server_fault()) {
            (true, _) => error.transient(),
            (false, true) => error.transient().uncertain(),
            (false, false) => error,
        }
    }

    pub(super) fn is_server_fault(&self) -> bool {
        self.status.is_server_error() && self.status != StatusCode::NOT_IMPLEMENTED
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        let value = self.header("retry-after")?;
        value
            .parse()
            .ok()
            .map(Duration::from_secs)
            .or_else(|| http_date(value)?.duration_since(self.date().unwrap_or_else(Timestamp::now)).try_into().ok())
    }
}

fn http_date(text: &str) -> Option<Timestamp> {
    DateTimeParser::new().parse_timestamp(text).ok()
}
