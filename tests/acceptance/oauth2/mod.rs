mod odd_replies;
mod proxy;
mod real_server;
mod requests;

fn lease(name: &str, arguments: &str) -> String {
    format!("ephemeral \"lease_oauth2_token\" {name:?} {{\n{arguments}\n}}\n")
}
