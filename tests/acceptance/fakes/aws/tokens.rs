//! What accepts presigned tokens: a cluster's authenticator, and a database.

use base64::prelude::*;

use super::Aws;
use super::signature::Request;

const EKS_PARAMETERS: [&str; 9] = [
    "Action",
    "Version",
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-Security-Token",
    "X-Amz-Signature",
    "X-Amz-SignedHeaders",
];

/// The URL inside an EKS token.
pub fn presigned_url(token: &str) -> Option<String> {
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token.strip_prefix("k8s-aws-v1.")?).ok()?).ok()
}

impl Aws {
    /// The ARN that the cluster takes an EKS token for, by aws-iam-authenticator's rules.
    pub fn eks_user(&self, token: &str, cluster: &str) -> Option<String> {
        let request = Request::following(&presigned_url(token)?, &[("x-k8s-aws-id", cluster)])?;
        let (claim, parameters) = (request.claim()?, request.parameters());
        let is_sts = match request.headers["host"].as_str() {
            "sts.amazonaws.com" => claim.region == "us-east-1",
            host => ["sts", "sts-fips"].iter().any(|name| host.starts_with(&format!("{name}.{}.", claim.region))),
        };
        let is_well_formed = token.len() <= 4096
            && is_sts
            && claim.signs("x-k8s-aws-id")
            && parameters.keys().all(|name| EKS_PARAMETERS.contains(&name.as_str()))
            && parameters.get("Action")? == "GetCallerIdentity"
            && parameters.get("X-Amz-Expires")?.parse::<u32>().ok()? <= 900;
        Some(self.account().authenticate(&request, "sts").ok().filter(|_| is_well_formed)?.arn)
    }

    /// The ARN that Google takes a federated token for: a signed GetCallerIdentity, as escaped JSON.
    pub fn google_user(&self, token: &str, audience: &str) -> Option<String> {
        let (json, _) = url::form_urlencoded::parse(token.as_bytes()).next()?;
        let call: serde_json::Value = serde_json::from_str(&json).ok()?;
        let url: url::Url = call["url"].as_str()?.parse().ok()?;
        let headers = (call["headers"].as_array()?.iter())
            .map(|header| Some((header["key"].as_str()?.to_lowercase(), header["value"].as_str()?.into())));
        let request = Request {
            method: call["method"].as_str()?.into(),
            path: url.path().into(),
            query: url.query()?.into(),
            headers: headers.collect::<Option<_>>()?,
            body: String::new(),
        };
        let (claim, host) = (request.claim()?, request.headers.get("host")?);
        let is_well_formed = *host == format!("sts.{}.amazonaws.com", claim.region)
            && url.host_str()? == host
            && request.query == "Action=GetCallerIdentity&Version=2011-06-15"
            && claim.signs("x-goog-cloud-target-resource")
            && request.headers["x-goog-cloud-target-resource"] == audience;
        Some(self.account().authenticate(&request, "sts").ok().filter(|_| is_well_formed)?.arn)
    }

    /// For a cluster's token webhook.
    pub fn reviewer(&self, cluster: &'static str) -> impl Fn(&str) -> Option<String> + use<> {
        let aws = self.clone();
        move |token| aws.eks_user(token, cluster)
    }

    /// Whether the database at `endpoint` in `region` lets `user` in.
    pub fn rds_accepts(&self, token: &str, endpoint: &str, region: &str, user: &str) -> bool {
        Request::following(&format!("https://{token}"), &[]).is_some_and(|request| {
            let parameters = request.parameters();
            let has = |name: &str, value: &str| parameters.get(name).is_some_and(|given| given == value);
            request.headers["host"] == endpoint
                && request.claim().is_some_and(|claim| claim.region == region)
                && has("Action", "connect")
                && has("DBUser", user)
                && has("X-Amz-Expires", "900")
                && self.account().authenticate(&request, "rds-db").is_ok()
        })
    }

    /// The ARN that these credentials belong to, while they work.
    pub fn owner(&self, access_key: &str, secret_key: &str, session_token: Option<&str>) -> Option<String> {
        let account = self.account();
        let key = account.keys.iter().find(|key| key.access_key == access_key)?;
        let works = (key.secret_key.as_str(), key.session_token.as_deref()) == (secret_key, session_token)
            && key.expires.is_none_or(|end| end > jiff::Timestamp::now());
        works.then(|| key.arn.clone())
    }
}
