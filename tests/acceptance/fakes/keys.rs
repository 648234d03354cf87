//! Key pairs, made at run time, that sign and check JWTs.

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde_json::Value as Json;

pub struct RsaKey(pub rcgen::KeyPair);

impl RsaKey {
    pub fn generate() -> Self {
        Self(rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap())
    }

    /// In PKCS#8 form.
    pub fn private_pem(&self) -> String {
        self.0.serialize_pem()
    }

    pub fn public_pem(&self) -> String {
        self.0.public_key_pem()
    }

    pub fn sign(&self, claims: &Json) -> String {
        let key = EncodingKey::from_rsa_pem(self.private_pem().as_bytes()).unwrap();
        jsonwebtoken::encode(&Header::new(Algorithm::RS256), claims, &key).unwrap()
    }

    /// The claims of a JWT that this key signed for `audience`, while it is valid.
    pub fn verify(&self, jwt: &str, audience: &str) -> Option<Json> {
        let mut rules = Validation::new(Algorithm::RS256);
        rules.algorithms.push(Algorithm::PS256);
        rules.set_audience(&[audience]);
        rules.set_required_spec_claims(&["exp", "aud"]);
        (rules.leeway, rules.validate_nbf) = (0, true);
        let key = DecodingKey::from_rsa_pem(self.public_pem().as_bytes()).unwrap();
        jsonwebtoken::decode(jwt, &key, &rules).ok().map(|token| token.claims)
    }
}
