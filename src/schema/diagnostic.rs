use crate::Error;

/// A message for the CLI to show.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: Error,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    Error,
    Warning,
}

impl Diagnostic {
    pub fn warning(message: Error) -> Self {
        Self { severity: Severity::Warning, message }
    }
}

impl From<Error> for Diagnostic {
    fn from(message: Error) -> Self {
        Self { severity: Severity::Error, message }
    }
}
