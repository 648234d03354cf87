use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::host::Reply;
use crate::identity::aws::{Aws, GLOBAL_REGION, ONE_CALL, SIGNATURE_LIFE, Signer};
use crate::lease::{Channel, Closing, Cluster, Issued, Kind, Life, Renewal, Terms};
use crate::schema::Address;
use crate::{Error, Result, Revealed, Secret};

/// STS ignores it, and old versions of the cluster's authenticator refuse anything longer.
const STATED_LIFE: Duration = Duration::from_secs(60);

/// The longest token that aws-iam-authenticator reads.
const MAX_TOKEN_BYTES: usize = 4096;

/// A token for an Amazon EKS cluster, like that of `aws eks get-token` but with no AWS CLI.
///
/// A token lasts 15 minutes, or until the session that signed it ends. Give the consumer
/// `kubeconfig_path`, or `exec_command` and `exec_args`, and both are renewed for the whole run.
///
/// The token is signed here and needs no IAM right, only an access entry or an `aws-auth` mapping
/// in the cluster. It always names the region's public STS endpoint, since the cluster accepts no
/// other.
///
/// A `kubeconfig` block with no `host` looks up the address and CA, which needs
/// `eks:DescribeCluster`. For a cluster that is created in the same apply, set `host` to its
/// `endpoint`: the CLI then waits for the cluster, which Terraform does not do for `depends_on`.
#[derive(JsonSchema)]
pub struct EksToken;

#[derive(Deserialize, JsonSchema)]
pub struct Args {
    /// The cluster's name. For a local cluster on Outposts, give its id, and a `host`.
    cluster_name: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Output {
    /// The first token. It is not renewed.
    token: Revealed,
}

#[async_trait]
impl Kind for EksToken {
    const NAME: &str = "eks_token";
    const RENEWAL: Renewal = Renewal::Reissue;
    const CLOSING: Closing =
        Closing::Expires("An EKS token cannot be revoked. The last one works for up to 15 minutes after the run.");
    const DELIVERY: &[Channel] = &[Channel::Kubernetes, Channel::TokenFile];

    type Service = Aws;
    type Args = Args;
    type Output = Output;
    type Handle = ();

    fn check(args: &Args) -> Result<()> {
        // The cluster would answer such a token with a bare 401.
        if args.cluster_name.starts_with("arn:") || !args.cluster_name.chars().all(|c| c.is_ascii_graphic()) {
            return Err(Error::new("Invalid cluster name")
                .remedy("Give the name alone: not its ARN, and with no white space.")
                .at("cluster_name"));
        }
        Ok(())
    }

    async fn issue(aws: &Aws, args: &Args, terms: &Terms<Self>) -> Result<Issued<Self>> {
        let keys = aws.keys(SIGNATURE_LIFE).await?;
        let region = aws.region().await?;
        let signer = Signer::new(&keys, "sts", region.unwrap_or(GLOBAL_REGION));
        let url = signer.presign(
            &aws.endpoints.public_sts(region).await?.to_string(),
            &[("Action", "GetCallerIdentity"), ("Version", "2011-06-15")],
            &[("x-k8s-aws-id", &args.cluster_name)],
            STATED_LIFE,
        )?;
        let token = Secret::new(format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url.expose())));
        if token.expose().len() > MAX_TOKEN_BYTES {
            terms.warn(
                Error::new("The cluster may refuse the EKS token for its size")
                    .detail(format!("It has {} bytes, and the limit is {MAX_TOKEN_BYTES}.", token.expose().len()))
                    .remedy("Give the role's session fewer tags or a shorter policy."),
            );
        }
        let output = Output { token: token.reveal() };
        Ok(Issued { output, handle: (), life: Life::until(signer.end()), bearer: Some(token) })
    }

    async fn cluster(aws: &Aws, args: &Args) -> Result<Cluster> {
        let (name, region) = (&args.cluster_name, aws.required_region().await?);
        let url = aws.endpoints.eks(region).await?.join(["clusters", name])?;
        let headers = Signer::new(&aws.keys(ONE_CALL).await?, "eks", region).headers("GET", url.as_str(), &[], "")?;
        let request = headers.iter().fold(aws.http.get(url), |request, (name, value)| request.header(name, value));
        let reply = request.send().await?;
        if !reply.is_success() {
            return Err(not_described(&reply, name, region));
        }
        let cluster = reply.json::<Json>()?["cluster"].take();
        let ca = cluster["certificateAuthority"]["data"].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok());
        let Some((host, ca)) = cluster["endpoint"].as_str().zip(ca) else {
            return Err(Error::new("The EKS cluster has no endpoint yet")
                .quote(format!("The status of {name:?} is {}.", cluster["status"]))
                .remedy("Wait until it is ACTIVE.")
                .remedy(SAME_APPLY));
        };
        let host = Address::from_source("The cluster's endpoint", host)?;
        Ok(Cluster { host, ca: Some(String::from_utf8_lossy(&ca).into()), tls_server_name: None, insecure: false })
    }
}

const SAME_APPLY: &str = "If this apply creates the cluster, set `host` in the `kubeconfig` block to its `endpoint`, and `cluster_ca_certificate` to its CA. The CLI then waits for the cluster, which Terraform does not do for `depends_on`.";

fn not_described(reply: &Reply, name: &str, region: &str) -> Error {
    let body: Json = reply.json().unwrap_or_default();
    let message = body["message"].as_str().or(body["Message"].as_str()).map_or(reply.text(), Into::into);
    let error = if reply.status == http::StatusCode::NOT_FOUND {
        reply
            .error_saying(format!("No EKS cluster {name:?} in {region}"), message)
            .remedy("Check the name, the region and the account.")
            .remedy(SAME_APPLY)
    } else {
        reply.error_saying("Could not look up the EKS cluster", message).remedy(
            "Check that the login is valid and has `eks:DescribeCluster`, or set `host` and `cluster_ca_certificate` in the `kubeconfig` block.",
        )
    };
    error.at("cluster_name")
}
