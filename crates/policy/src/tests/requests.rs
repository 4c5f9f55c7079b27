//! What request rules make of connections and requests to one host.

use serde_json::{Value, json};

use crate::host::Destination;
use crate::judgement::{Judge, RequestFacts, Stop, Visibility};
use crate::request_rules::{HostRules, RequestRules};

fn rules(network: Value) -> HostRules {
    let rules = RequestRules::new(&serde_json::from_value(network).unwrap()).unwrap();
    rules.on(&Destination::parse("api.test:443", None).unwrap())
}

fn facts(method: &str, path: &str) -> RequestFacts {
    let (method, path) = (method.to_owned(), path.to_owned());
    RequestFacts { method, path, header_names: Vec::new(), has_body: false, is_ambiguous: false }
}

/// `allowed`, `refused`, or what has to be asked about.
fn outcome<T>(judged: Result<T, Stop>) -> String {
    match judged {
        Ok(_) => "allowed".to_owned(),
        Err(Stop::Refused(_)) => "refused".to_owned(),
        Err(Stop::Ask(question)) => format!("{:?}", question.about),
        Err(Stop::Holds(condition)) => panic!("{condition}"),
    }
}

fn request(rules: &HostRules, facts: &RequestFacts, answers: &[Value]) -> String {
    outcome(Judge::new(rules, answers).request(facts))
}

#[test]
fn a_deny_beats_an_ask_which_beats_an_allow() {
    let rules = rules(json!({
        "allowRead": ["api.test/"],
        "allowWrite": ["api.test/own/"],
        "askWrite": ["api.test/own/asked/"],
        "denyWrite": ["api.test/own/asked/denied/"],
        "denyRead": ["api.test/secret/"],
    }));
    for (method, path, expected) in [
        ("GET", "/other", "allowed"),
        ("POST", "/other", "Unlisted"),
        ("POST", "/own/a", "allowed"),
        ("POST", "/own/asked/a", "Request"),
        ("POST", "/own/asked/denied/a", "refused"),
        ("GET", "/own/asked/denied/a", "allowed"),
        ("HEAD", "/secret/a", "refused"),
        ("POST", "/%73ecret/a", "refused"),
    ] {
        assert_eq!(request(&rules, &facts(method, path), &[]), expected, "{method} {path}");
    }
    let answered = |answer| request(&rules, &facts("POST", "/own/asked/a"), &[answer]);
    assert_eq!(
        [json!(true), json!(false), json!("yes"), json!(1)].map(answered),
        ["allowed", "refused", "refused", "refused"]
    );
}

#[test]
fn a_read_that_could_write_is_judged_as_a_write() {
    let rules = rules(json!({ "denyWrite": ["api.test"] }));
    let with_header = |name: &str| RequestFacts { header_names: vec![name.to_owned()], ..facts("GET", "/") };
    assert_eq!(request(&rules, &with_header("accept"), &[]), "allowed");
    for hiding in
        [with_header("upgrade"), with_header("x_http.method"), RequestFacts { has_body: true, ..facts("GET", "/") }]
    {
        assert_eq!(request(&rules, &hiding, &[]), "refused", "{hiding:?}");
    }
}

#[test]
fn a_path_that_servers_read_differently_is_refused_only_where_paths_matter() {
    let (by_path, by_host) =
        (rules(json!({ "denyRead": ["api.test/secret/"] })), rules(json!({ "allowWrite": ["api.test"] })));
    assert_eq!(request(&by_path, &facts("GET", "/a.b/c;d"), &[]), "allowed");
    for path in ["/a/%2e%2e/b", "/a/..;", "/a;x/b", "/a%5cb", "/a%00", "/%252E"] {
        assert_eq!(
            [&by_path, &by_host].map(|it| request(it, &facts("GET", path), &[])),
            ["refused", "allowed"],
            "{path}"
        );
    }
    assert_eq!(request(&by_path, &RequestFacts { is_ambiguous: true, ..facts("GET", "/") }, &[]), "refused");
}

#[test]
fn a_connection_that_hides_its_requests_gets_past_no_rule_about_them() {
    for (network, expected) in [
        (json!({ "allowWrite": ["api.test"] }), ["allowed", "allowed", "allowed"]),
        (json!({ "allowRead": ["api.test"] }), ["allowed", "refused", "Tunnel"]),
        (json!({ "denyWrite": ["api.test"] }), ["allowed", "refused", "refused"]),
        (json!({ "denyRead": ["api.test"] }), ["refused", "refused", "refused"]),
        (json!({ "askRead": ["api.test"] }), ["Address", "Address", "Address"]),
    ] {
        let rules = rules(network.clone());
        let connect = |visibility| outcome(Judge::new(&rules, &[]).connection(visibility));
        assert_eq!([Visibility::Read, Visibility::Unread, Visibility::Tunnel].map(connect), expected, "{network}");
    }
    let lets_in = |network| Judge::new(&rules(network), &[]).connection(Visibility::Read).unwrap();
    assert_eq!(
        [json!({ "allowRead": ["api.test"] }), json!({ "denyWrite": ["api.test"] })].map(lets_in),
        [true, false]
    );
}
