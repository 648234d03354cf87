//! CI/CD variables.

use serde_json::{Value, json};

use super::call::{Answer, Call, Refusal, created, no_content, ok};
use super::model::{Place, Variable, World};

pub fn handle(world: &mut World, call: &Call, place: Place, rest: &[&str]) -> Answer {
    if world.role(call.caller.user, place) < place.manager_level() {
        return Err(Refusal::forbidden());
    }
    match (call.method, rest) {
        ("POST", []) => create(world, call, place),
        ("GET", [key]) => ok(to_json(&world.variables[find(world, call, place, key)?])),
        ("PUT", [key]) => {
            let index = find(world, call, place, key)?;
            world.variables[index] = updated(world.variables[index].clone(), call)?;
            ok(to_json(&world.variables[index]))
        }
        ("DELETE", [key]) => {
            world.variables.remove(find(world, call, place, key)?);
            no_content()
        }
        _ => Err(Refusal::no_route()),
    }
}

fn create(world: &mut World, call: &Call, place: Place) -> Answer {
    let key = call.text("key")?;
    let takes_scope = world.premium || matches!(place, Place::Project(_));
    let scope = call.text("environment_scope").ok().filter(|_| takes_scope).unwrap_or("*");
    let is_same = |other: &Variable| other.place == place && other.key == key && other.environment_scope == scope;
    if world.variables.iter().any(is_same) {
        let reason = format!("({key}) has already been taken");
        return Err(Refusal::message(400, json!({ "key": [reason] })));
    }
    let blank = Variable {
        place,
        key: key.into(),
        environment_scope: scope.into(),
        value: String::new(),
        masked: false,
        protected: false,
        hidden: false,
        author: call.caller.user,
    };
    let variable = updated(blank, call)?;
    let json = to_json(&variable);
    world.variables.push(variable);
    created(json)
}

fn updated(mut variable: Variable, call: &Call) -> Result<Variable, Refusal> {
    variable.value = call.text("value")?.into();
    variable.masked = call.body["masked"].as_bool().unwrap_or(variable.masked);
    variable.protected = call.body["protected"].as_bool().unwrap_or(variable.protected);
    if variable.masked && (variable.value.len() < 8 || variable.value.contains(char::is_whitespace)) {
        return Err(Refusal::message(400, json!({ "value": ["is invalid"] })));
    }
    Ok(variable)
}

fn find(world: &World, call: &Call, place: Place, key: &str) -> Result<usize, Refusal> {
    let scope = call.query.get("filter[environment_scope]");
    let mut found = world.variables.iter().enumerate().filter(|(_, variable)| {
        variable.place == place && variable.key == key && scope.is_none_or(|scope| *scope == variable.environment_scope)
    });
    match (found.next(), found.next(), place) {
        (Some((index, _)), None, _) => Ok(index),
        (Some(_), Some(_), _) => Err(Refusal::message(
            409,
            "There are multiple variables with provided parameters. Please use 'filter[environment_scope]'",
        )),
        (None, _, Place::Project(_)) => Err(Refusal::not_found("Variable")),
        (None, _, Place::Group(_)) => Err(Refusal::not_found("GroupVariable")),
    }
}

fn to_json(variable: &Variable) -> Value {
    json!({
        "key": variable.key,
        "value": (!variable.hidden).then_some(&variable.value),
        "variable_type": "env_var",
        "environment_scope": variable.environment_scope,
        "masked": variable.masked,
        "protected": variable.protected,
        "hidden": variable.hidden,
    })
}
