//! Client certificates that the test cluster accepts.

use base64::prelude::*;
use rcgen::{CertificateParams, DnType, KeyPair, PublicKeyData, SigningKey};

use crate::servers::kubernetes::{CA_NAME, Kubernetes};

const SEQUENCE: u8 = 0x30;

/// A PEM certificate and its key.
pub fn version_3(user: &str) -> (String, String) {
    let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
    params.distinguished_name.push(DnType::CommonName, user);
    (params.signed_by(&key, &Kubernetes::shared().authority).unwrap().pem(), key.serialize_pem())
}

/// What `openssl x509 -req` made before OpenSSL 3.2, and rcgen cannot.
pub fn version_1(user: &str) -> (String, String) {
    let key = KeyPair::generate().unwrap();
    let ecdsa_with_sha256 = der(SEQUENCE, &[b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03\x02"]);
    let name = |common_name: &str| {
        let attribute = der(SEQUENCE, &[b"\x06\x03\x55\x04\x03", &der(0x0c, &[common_name.as_bytes()])]);
        der(SEQUENCE, &[&der(0x31, &[&attribute])])
    };
    let (serial, validity) =
        (der(0x02, &[&[1]]), der(SEQUENCE, &[b"\x17\x0d200101000000Z", b"\x18\x0f40000101000000Z"]));
    let subject_key = key.subject_public_key_info();
    let body = der(SEQUENCE, &[&serial, &ecdsa_with_sha256, &name(CA_NAME), &validity, &name(user), &subject_key]);
    let signature = der(0x03, &[&[0], &Kubernetes::shared().authority.key().sign(&body).unwrap()]);
    let certificate = BASE64_STANDARD.encode(der(SEQUENCE, &[&body, &ecdsa_with_sha256, &signature]));
    (format!("-----BEGIN CERTIFICATE-----\n{certificate}\n-----END CERTIFICATE-----\n"), key.serialize_pem())
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    let header = match (contents.len() as u16).to_be_bytes() {
        [0, length @ ..0x80] => vec![tag, length],
        [0, length] => vec![tag, 0x81, length],
        [high, low] => vec![tag, 0x82, high, low],
    };
    [header, contents].concat()
}
