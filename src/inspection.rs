//! srt's functions for request rules and certificate authorities.

use cordon_policy::config::Config;
use cordon_policy::host::Host;
use cordon_policy::judgement::{Judge, Judged, RequestFacts, Stop, Visibility};
use cordon_policy::request_rules::{HostRules, RequestRules, decode};
use cordon_proxy::inspect::authority::Authority;
use napi::Env;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::callbacks::{Callbacks, restore};
use crate::errors::{Result, failure, internal, to_js};
use crate::input::{self, Unreadable, read_policy};

/// A judgement either has its result, or has stopped. After a question, run it again with one more answer.
#[napi(object, object_from_js = false)]
pub struct Judgement<'env> {
    #[napi(ts_type = "any")]
    pub result: Option<Unknown<'env>>,
    #[napi(ts_type = "{ refused: string } | { ask?: any; holds?: unknown }")]
    pub stop: Option<Unknown<'env>>,
}

/// The rules that concern one host, with their paths as the sources of regular expressions.
#[napi(catch_unwind)]
pub fn rules_on_host<'env>(
    env: &'env Env,
    lists: Unknown<'_>,
    host: String,
    port: Option<u16>,
) -> Result<Unknown<'env>> {
    with_rules(env, lists, |lists: Value| {
        let config = Config::unchecked(json!({ "network": lists })).map_err(to_js)?;
        let rules = RequestRules::new(&config.network).map_err(to_js)?;
        let host = Host::parse(&host).ok_or_else(|| failure("ERR_POLICY", format!("host: {host:?} is malformed")))?;
        restore(env, &json!(rules.on_host(&host, port))).map_err(internal)
    })
}

#[napi(catch_unwind)]
pub fn must_be_read(env: &Env, rules: Unknown<'_>) -> Result<bool> {
    with_rules(env, rules, |rules: HostRules| Ok(rules.must_be_read()))
}

#[napi(catch_unwind)]
pub fn judge_connection<'env>(
    env: &'env Env,
    rules: Unknown<'_>,
    visibility: String,
    answers: Vec<Value>,
) -> Result<Judgement<'env>> {
    let visibility: Visibility = input::typed(visibility.into())?;
    judge(env, rules, &answers, |judge| judge.connection(visibility))
}

#[napi(catch_unwind)]
pub fn judge_request<'env>(
    env: &'env Env,
    rules: Unknown<'_>,
    facts: Unknown<'_>,
    answers: Vec<Value>,
) -> Result<Judgement<'env>> {
    let facts: RequestFacts = input::read(env, facts)?;
    judge(env, rules, &answers, |judge| judge.request(&facts))
}

#[napi(catch_unwind)]
pub fn verdict_on_request<'env>(
    env: &'env Env,
    rules: Unknown<'_>,
    method: String,
    path: String,
    answers: Vec<Value>,
) -> Result<Judgement<'env>> {
    judge(env, rules, &answers, |judge| judge.verdict(&Judged { method, path: decode(&path) }))
}

fn judge<'env, T: Serialize>(
    env: &'env Env,
    rules: Unknown<'_>,
    answers: &[Value],
    judgement: impl FnOnce(&mut Judge<'_>) -> std::result::Result<T, Stop>,
) -> Result<Judgement<'env>> {
    let restored = |data: Value| restore(env, &data).map(Some).map_err(internal);
    with_rules(env, rules, |rules| match judgement(&mut Judge::new(&rules, answers)) {
        Ok(result) => Ok(Judgement { result: restored(json!(result))?, stop: None }),
        Err(stop) => Ok(Judgement { result: None, stop: restored(json!(stop))? }),
    })
}

/// Reads some network rules, and holds the `when` of each while `work` runs.
fn with_rules<R: DeserializeOwned, T>(env: &Env, rules: Unknown<'_>, work: impl FnOnce(R) -> Result<T>) -> Result<T> {
    Callbacks::scoped(env, |held| work(input::typed(read_policy(env, rules, "network", held, Unreadable::Refuse)?)?))
}

/// A CA's certificate for this key.
#[napi(catch_unwind)]
pub fn certify_ca(key: String, name: String, days: u32) -> Result<String> {
    let authority = Authority::generate(&name, days, Some(&key)).map_err(|why| failure("ERR_POLICY", why))?;
    Ok(authority.certificate_pem())
}

/// What is wrong with the pair, if anything.
#[napi(catch_unwind)]
pub fn check_ca(certificate: String, key: String) -> Option<String> {
    Authority::from_pem(&certificate, &key).err()
}
