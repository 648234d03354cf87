//! Signing JSON Web Tokens with a private key.

use jsonwebtoken::{Algorithm, EncodingKey, Header};

use crate::{Error, Result, Secret};

pub struct SigningKey {
    key: EncodingKey,
    algorithm: Algorithm,
}

impl SigningKey {
    /// Reads an RSA key in PKCS#1 or PKCS#8 form. A `\n` typed out, as in a one-line variable,
    /// stands for a line break.
    pub fn from_pem(pem: &Secret) -> Result<Self> {
        let pem = pem.expose().replace("\\r", "").replace("\\n", "\n");
        let key = EncodingKey::from_rsa_pem(pem.as_bytes()).map_err(|_| unusable())?;
        Ok(Self { key, algorithm: Algorithm::RS256 })
    }

    /// The header's `alg` is set from the key.
    pub fn sign(&self, header: Header, claims: &serde_json::Value) -> Result<Secret> {
        jsonwebtoken::encode(&Header { alg: self.algorithm, ..header }, claims, &self.key)
            .map(Secret::new)
            .map_err(|_| unusable())
    }
}

fn unusable() -> Error {
    Error::new("Invalid private key").remedy(
        "Give the key itself and not its path: an RSA key of at least 2048 bits, in PEM form, with no passphrase.",
    )
}
