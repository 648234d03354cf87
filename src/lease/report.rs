//! The words in which Close, `status` and `sweep` say what may still be alive.

use std::time::Duration;

use jiff::Timestamp;

use super::credential::{Expiry, Record, Revocability};
use super::machine::{Obstacle, Trouble, Unrevoked};
use super::verdict::Owed;
use crate::Error;
use crate::schema::{Diagnostic, rfc3339};

/// A warning lists this many credentials, and counts the rest.
const MAX_LISTED: usize = 10;
/// With more leeway than this, a report gives the latest possible expiry and not the granted one.
const PRECISION: Duration = Duration::from_secs(10);

/// Where the ledger has a credential.
pub struct Listing {
    pub name: String,
    pub is_on_disk: bool,
}

impl Owed {
    /// The id that reports show and `sweep --forget` takes. `name` is the entry's name in the ledger.
    pub fn id<'a>(&'a self, name: &'a str) -> &'a str {
        self.record.id.as_deref().unwrap_or(name)
    }

    /// The one expiry that every report gives.
    pub fn stated_end(&self) -> Option<Timestamp> {
        if self.leeway_seconds > PRECISION.as_secs() { self.ends_by() } else { self.expires_at }
    }

    pub fn end_in_words(&self) -> String {
        let Record { revocability, expiry, .. } = self.record;
        match self.stated_end() {
            Some(end) if Some(end) == self.expires_at => format!("It expires at {}.", rfc3339(end)),
            Some(end) => format!("It expires by {}.", rfc3339(end)),
            None if expiry == Expiry::StartsRevocation => {
                "It may work until it is revoked, whatever its lease says.".into()
            }
            None if revocability == Revocability::ById => "It does not expire by itself.".into(),
            None => "Its expiry is not known.".into(),
        }
    }

    /// Why no other process can revoke the credential, if none can.
    pub fn why_no_sweep_can(&self) -> Option<&'static str> {
        match self.record.revocability {
            Revocability::ById | Revocability::NotOwed => None,
            Revocability::ByNextRun => Some(
                "Only the next run of the same configuration can revoke it, since `sweep` does not have the request or command",
            ),
            Revocability::Unidentified => {
                Some("No sweep can revoke it: revoking needs its id or token, which never arrived")
            }
            Revocability::WithSecret => {
                Some("No sweep can revoke it: revoking needs the token itself, which is not stored")
            }
            Revocability::OnlyExpires => Some("Nothing can revoke it, so it works until it expires"),
        }
    }

    /// How to remove the credential by hand and, unless a sweep or its expiry is sure to end its
    /// entry, how to stop the reports.
    pub fn remedy(&self, name: &str) -> String {
        let (removal, id) = (&self.record.removal, self.id(name));
        if self.ends_by().is_some() || (self.why_no_sweep_can().is_none() && self.create_ends_by.is_none()) {
            return removal.clone();
        }
        format!("{removal}\nOnce you have dealt with it, run: terraform-provider-lease sweep --forget {id}")
    }
}

/// An error for each failed revocation, and one warning each for the rest.
pub fn unrevoked(credentials: Vec<(Listing, Unrevoked)>) -> Vec<Diagnostic> {
    let (mut report, mut not_allowed, mut under_way) = (Vec::new(), Vec::new(), Vec::new());
    for (listing, Unrevoked { id, owed, obstacle }) in credentials {
        let line = format!("{}. {} {}", owed.record.description, owed.end_in_words(), owed.record.removal);
        match obstacle {
            // A reissue that had no answer is only a warning, since nobody received what it may have made.
            Obstacle::Failed(failure) if id.serial > 0 && owed.create_ends_by.is_some() => {
                report.push(Diagnostic::warning(still_active(&listing, &owed, failure)));
            }
            Obstacle::Failed(failure) => report.push(still_active(&listing, &owed, failure).into()),
            Obstacle::NotAllowed(refusal) => not_allowed.push((line, refusal)),
            Obstacle::UnderWay => under_way.push(line),
        }
    }
    let (lines, refusals): (Vec<_>, Vec<_>) = not_allowed.into_iter().unzip();
    if let Some(refusal) = refusals.into_iter().next() {
        report.push(Diagnostic::warning(refusal.context("A credential was not revoked").detail(listed(lines))));
    }
    if !under_way.is_empty() {
        let warning = Error::new("Credentials are still being revoked")
            .detail(
                "The service has not yet confirmed these revocations. The provider continues, and the CLI waits for \
                 it.\n",
            )
            .detail(listed(under_way))
            .remedy("To see afterwards that nothing was left, run:\n    terraform-provider-lease status");
        report.push(Diagnostic::warning(warning));
    }
    report
}

/// For a credential that is still in this process's journal under `name`.
pub fn left(name: String, owed: &Owed) -> Error {
    let failure = owed.failure.as_deref().unwrap_or("The service did not confirm its end");
    still_active(&Listing { name, is_on_disk: true }, owed, Error::new(failure.trim_end_matches('.')))
}

fn still_active(listing: &Listing, owed: &Owed, failure: Error) -> Error {
    let (what, end) = (&owed.record.description, owed.end_in_words());
    let error = match owed.create_ends_by {
        Some(_) => failure.context("A credential may still be active").detail(format!("{what} may exist. {end}")),
        None => failure.context("A credential is still active").detail(format!("{what} was not revoked. {end}")),
    };
    match (owed.why_no_sweep_can(), listing.is_on_disk) {
        (_, false) => error.remedy(&owed.record.removal).remedy(
            "No later run will try again, since the ledger could not be written. To keep a ledger, set \
             LEASE_STATE_DIR to a writable folder.",
        ),
        (Some(reason), true) => error.remedy(owed.remedy(&listing.name)).remedy(format!("{reason}.")),
        (None, true) => error
            .remedy(owed.remedy(&listing.name))
            .remedy("The next run tries again, and so does:\n    terraform-provider-lease sweep"),
    }
}

pub fn trouble(trouble: Trouble, record: &Record, delivery_advice: &str) -> Error {
    const EXPIRED: &str = "A credential expired during the run";
    let what = format!("{} from `lease_{}`", record.description, record.kind);
    let when = |end| format!("{what} expired at {}.", rfc3339(end));
    match trouble {
        Trouble::NotRenewed(failure, end) => {
            let end = end.map(|end| format!(" It expires at {}.", rfc3339(end))).unwrap_or_default();
            failure.context("A credential could not be renewed").detail(format!("{what}.{end}"))
        }
        Trouble::Expired(end, Some(failure)) => failure.context(EXPIRED).detail(when(end)),
        Trouble::Expired(end, None) => Error::new(EXPIRED).detail(when(end)).remedy(
            "The service would not extend the credential. Ask for a longer life, or raise the maximum life that the \
             service allows for the credential and for the login that made it.",
        ),
        Trouble::NotDelivered(end) => Error::new(EXPIRED).detail(when(end)).remedy(delivery_advice),
    }
}

pub fn unwritable_ledger(failure: &str) -> Error {
    Error::new("The ledger cannot be written")
        .quote(format!("{failure}."))
        .detail("The run still revokes its credentials. But if the provider is killed, no later run or `sweep` will know of them.")
        .remedy("Set LEASE_STATE_DIR to a folder that is writable and has room.")
}

pub fn lease_has_ended() -> Error {
    Error::new("The lease has ended")
        .detail("A lease supplies credentials only while the run that opened the lease is using it.")
        .remedy("Refer to the ephemeral resource directly, and do not save its results for later.")
}

pub fn crashed() -> Error {
    Error::new("The provider has a bug")
        .detail("One of its tasks crashed. TF_LOG=DEBUG shows where.")
        .remedy("Please report it, and look for what was left with:\n    terraform-provider-lease status")
}

pub fn listed(mut items: Vec<String>) -> String {
    if items.len() > MAX_LISTED {
        let more = format!("And {} more.", items.len() - MAX_LISTED);
        items.splice(MAX_LISTED.., [more]);
    }
    items.join("\n\n")
}
