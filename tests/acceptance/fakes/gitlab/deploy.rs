//! Deploy tokens and deploy keys.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::call::{Answer, Call, Refusal, created, no_content};
use super::model::{Deploy, Place, World, new_secret};

const SCOPES: &[&str] =
    &["read_repository", "read_registry", "write_registry", "read_package_registry", "write_package_registry"];

pub fn handle(world: &mut World, call: &Call, place: Place, collection: &str, rest: &[&str]) -> Answer {
    let keys = collection == "deploy_keys";
    if keys && matches!(place, Place::Group(_)) {
        return Err(Refusal::no_route());
    }
    if world.role(call.caller.user, place) < place.manager_level() {
        return Err(Refusal::forbidden());
    }
    let is_here = |deploy: &Deploy| deploy.place == place && deploy.collection == collection;
    match (call.method, rest) {
        ("GET", []) => {
            let here = world.deploys.iter().filter(|deploy| is_here(deploy));
            call.page(here.map(|deploy| deploy.json.clone()).collect())
        }
        ("POST", []) if keys => add_key(world, call, place),
        ("POST", []) => add_token(world, call, place),
        ("DELETE", [id]) => {
            let is_it = |deploy: &Deploy| is_here(deploy) && id.parse().ok() == deploy.json["id"].as_u64();
            match world.deploys.iter().position(is_it) {
                Some(index) => {
                    world.deploys.remove(index);
                    no_content()
                }
                None if keys => Err(Refusal::not_found("Deploy key")),
                None => Err(Refusal::message(404, "404 Not found")),
            }
        }
        _ => Err(Refusal::no_route()),
    }
}

fn add_token(world: &mut World, call: &Call, place: Place) -> Answer {
    let id = world.next_id();
    let default_username = format!("gitlab+deploy-token-{id}");
    let mut json = json!({
        "id": id,
        "name": call.text("name")?,
        "username": call.text("username").unwrap_or(&default_username),
        "scopes": call.scopes(SCOPES)?,
        "expires_at": expiry(call)?,
        "revoked": false,
        "expired": false,
    });
    let secret = new_secret("gldt");
    world.deploys.push(Deploy {
        place,
        collection: "deploy_tokens".into(),
        json: json.clone(),
        secret: Some(secret.clone()),
    });
    json["token"] = secret.as_str().into();
    world.issued.push(secret);
    created(json)
}

fn add_key(world: &mut World, call: &Call, place: Place) -> Answer {
    let key = call.text("key")?.trim();
    if ssh_key::PublicKey::from_openssh(key).is_err() {
        return Err(Refusal::message(400, json!({ "deploy_key.key": ["is invalid"] })));
    }
    if let Some(existing) = world.deploys.iter().find(|deploy| deploy.json["key"] == key) {
        return created(existing.json.clone());
    }
    let json = json!({
        "id": world.next_id(),
        "title": call.text("title")?,
        "key": key,
        "can_push": call.body["can_push"] == true,
        "expires_at": expiry(call)?,
    });
    world.deploys.push(Deploy { place, collection: "deploy_keys".into(), json: json.clone(), secret: None });
    created(json)
}

fn expiry(call: &Call) -> Result<Value, Refusal> {
    match call.body["expires_at"].as_str().map(str::parse::<Timestamp>) {
        None => Ok(Value::Null),
        Some(Ok(time)) => Ok(format!("{time:.3}").into()),
        Some(Err(_)) => Err(Refusal::bad_parameter("expires_at is invalid")),
    }
}
