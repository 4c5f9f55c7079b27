//! Reads a caller's JavaScript value as data.
//!
//! A promise or a `Map` has no properties, and would pass for an empty policy. So each object is either understood
//! or refused by its path. These are understood: arrays and sets, objects and maps, inherited properties and getters,
//! URLs, and whatever has a `toJSON`.

use std::collections::HashSet;
use std::fmt::Write;

use cordon_policy::published_schema::is_known_key;
use napi::bindgen_prelude::{
    FromNapiValue, Function, JsObjectValue, JsValue, KeyCollectionMode, KeyConversion, KeyFilter, Object, Unknown,
};
use napi::{Env, ValueType};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::callbacks::Callbacks;
use crate::errors::{Result, failure, internal};

const MAX_DEPTH: usize = 64;
/// One object can be reached by many paths, so the depth alone does not bound the work.
const MAX_VALUES: usize = 1_000_000;
/// Reading an object takes about as long as reading this many strings.
const VALUES_PER_OBJECT: usize = 5;
/// The keys of a policy that restrict a command.
const SECTIONS: [&str; 4] = ["filesystem", "network", "credentials", "limits"];
const PROMISE: &str = "a promise. Await it first";

/// What becomes of a value that is not understood.
#[derive(Clone, Copy, PartialEq)]
pub enum Unreadable {
    Refuse,
    /// srt's manager lets any value stand under a key that it does not use. So the value becomes one of a type that
    /// no key takes, and the policy's parser decides whether that key matters.
    LeaveToParser,
}

/// Reads a policy, or the part of one at the dotted path `section`.
pub fn read_policy(
    env: &Env,
    value: Unknown<'_>,
    section: &str,
    callbacks: &mut Callbacks,
    unreadable: Unreadable,
) -> Result<Value> {
    let path = section.split_terminator('.').map(|key| Step::Key(key.to_owned())).collect();
    let mut reader = Reader { env, callbacks, unreadable, path, values_left: MAX_VALUES, refusal: None };
    let read = reader.read(value);
    match reader.refusal {
        Some(message) => Err(failure("ERR_POLICY", message)),
        None => read.map_err(internal),
    }
}

/// Reads plain data into a type.
pub fn read<T: DeserializeOwned>(env: &Env, value: Unknown<'_>) -> Result<T> {
    Callbacks::scoped(env, |callbacks| typed(read_policy(env, value, "", callbacks, Unreadable::Refuse)?))
}

pub fn typed<T: DeserializeOwned>(data: Value) -> Result<T> {
    serde_json::from_value(data).map_err(|error| failure("ERR_POLICY", error))
}

enum Step {
    Key(String),
    Index(u32),
}

struct Reader<'a> {
    env: &'a Env,
    callbacks: &'a mut Callbacks,
    unreadable: Unreadable,
    path: Vec<Step>,
    values_left: usize,
    refusal: Option<String>,
}

impl Reader<'_> {
    fn read(&mut self, value: Unknown<'_>) -> napi::Result<Value> {
        if self.path.len() > MAX_DEPTH || self.values_left == 0 {
            self.path.truncate(2);
            return self.refuse(&format!("circular, over {MAX_DEPTH} levels deep, or too large for a policy"));
        }
        let kind = value.get_type()?;
        self.values_left =
            self.values_left.saturating_sub(if kind == ValueType::Object { VALUES_PER_OBJECT } else { 1 });
        Ok(match kind {
            ValueType::Undefined => Value::Null,
            _ if kind == ValueType::Function || self.is_callers_own(kind) => {
                json!(self.callbacks.hold(self.env, value)?)
            }
            ValueType::Null => Value::Null,
            ValueType::Boolean => bool::from_unknown(value)?.into(),
            ValueType::String => String::from_unknown(value)?.into(),
            ValueType::Number => match f64::from_unknown(value)? {
                number if !number.is_finite() => return self.cannot_read(&text_of(value)?),
                number if number as i64 as f64 == number => (number as i64).into(),
                number => number.into(),
            },
            ValueType::Object => return self.read_object(value.coerce_to_object()?),
            other => return self.cannot_read(&format!("a {other}")),
        })
    }

    /// Whether this value is only ever handed back to the caller.
    fn is_callers_own(&self, kind: ValueType) -> bool {
        match &self.path[..] {
            [Step::Key(section), .., Step::Key(key)] if section == "network" => {
                key == "when" || key == "ruleCallbacks" && kind == ValueType::Object
            }
            _ => false,
        }
    }

    fn read_object(&mut self, object: Object<'_>) -> napi::Result<Value> {
        if object.is_array()? {
            return self.read_list(object);
        }
        // The tag is right for proxies too, and for objects of another realm, where `instanceof` is not.
        let to_string: Function<'_, (), String> =
            self.builtin("Object")?.get_named_property::<Object<'_>>("prototype")?.get_named_property("toString")?;
        let tag = to_string.apply(object, ())?;
        match tag.trim_start_matches("[object ").trim_end_matches(']') {
            "Array" | "Set" => self.read_list(self.call_builtin("Array", "from", object)?),
            "Map" => self.read_fields(self.call_builtin("Object", "fromEntries", object)?),
            "URL" => self.read_url(object),
            _ if method(object, "then")?.is_some() => self.cannot_read(PROMISE),
            "Object" | "Module" => match method(object, "toJSON")? {
                Some(to_json) => match to_json.apply(object, ())? {
                    data if data.get_type()? == ValueType::Object && !data.is_array()? => {
                        self.read_fields(data.coerce_to_object()?)
                    }
                    data => self.read(data),
                },
                None => self.read_fields(object),
            },
            other => self.cannot_read(&format!("a {other}")),
        }
    }

    fn read_list(&mut self, list: Object<'_>) -> napi::Result<Value> {
        let length = list.get_array_length()?;
        if length as usize > MAX_VALUES {
            return self.refuse(&format!("a list may have {MAX_VALUES} entries"));
        }
        (0..length).map(|index| self.read_at(Step::Index(index), list.get_element(index)?)).collect()
    }

    fn read_fields(&mut self, object: Object<'_>) -> napi::Result<Value> {
        let mut fields = Map::new();
        let (mut holder, mut is_own, mut has_keys) = (object, true, false);
        loop {
            let prototype = holder.get_prototype()?;
            let is_last = prototype.get_type()? != ValueType::Object;
            if is_last && !is_own && holder.has_own_property("hasOwnProperty")? {
                break;
            }
            // A class's getters are not enumerable, nor is what `defineProperty` adds. Of an object's own hidden
            // properties, only a policy's keys are read, since libraries keep their notes there too.
            let shown =
                is_own.then(|| names_of(holder, KeyFilter::Enumerable)).transpose()?.map(HashSet::<_>::from_iter);
            for name in names_of(holder, KeyFilter::AllProperties)? {
                if shown.as_ref().is_none_or(|shown| shown.contains(&name) || is_known_key(&name)) {
                    let field = object.get_property_unchecked(self.env.create_string(&name)?)?;
                    has_keys |= self.read_field(&mut fields, name, field, is_own)?;
                }
            }
            if is_last {
                break;
            }
            (holder, is_own) = (prototype.coerce_to_object()?, false);
        }
        match has_keys || is_plain(object)? {
            true => Ok(fields.into()),
            false => self.cannot_read("an instance of a class that shows no data"),
        }
    }

    /// Returns false for what is no field: a method of a class.
    fn read_field(
        &mut self,
        fields: &mut Map<String, Value>,
        name: String,
        value: Unknown<'_>,
        is_own: bool,
    ) -> napi::Result<bool> {
        match value.get_type()? {
            ValueType::Function if name == "toJSON" || !is_own && name != "filterRequest" => return Ok(false),
            ValueType::Undefined => {}
            _ if fields.contains_key(&name) => {}
            // Data must not pass for a callback that was given elsewhere.
            _ if name == "$callback" => return self.refuse("the key $callback is reserved").map(|_| false),
            _ => {
                let field = self.read_at(Step::Key(name.clone()), value)?;
                fields.insert(name, field);
            }
        }
        Ok(true)
    }

    /// A `file:` URL is its path, and another is of use only as the address of a proxy.
    fn read_url(&mut self, url: Object<'_>) -> napi::Result<Value> {
        let href: String = url.get_named_property("href")?;
        let is_proxy = self.path.iter().any(|step| matches!(step, Step::Key(key) if key == "parentProxy"));
        let pathname: String = url.get_named_property("pathname")?;
        match percent_encoding::percent_decode_str(&pathname).decode_utf8() {
            Ok(path) if href.starts_with("file:///") => Ok(path.into()),
            _ if is_proxy => Ok(href.into()),
            _ => self.cannot_read("a URL that names no local file"),
        }
    }

    fn read_at(&mut self, step: Step, value: Unknown<'_>) -> napi::Result<Value> {
        self.path.push(step);
        let read = self.read(value);
        self.path.pop();
        read
    }

    fn cannot_read(&mut self, what: &str) -> napi::Result<Value> {
        // A whole policy or section always matters, and so does a part of a section that was not awaited.
        let matters = match &self.path[..] {
            [Step::Key(key), rest @ ..] => SECTIONS.contains(&key.as_str()) && (rest.is_empty() || what == PROMISE),
            other => other.is_empty(),
        };
        match self.unreadable == Unreadable::Refuse || matters {
            true => self.refuse(&format!("expected plain data, not {what}")),
            false => Ok(json!([[what]])),
        }
    }

    fn refuse(&mut self, reason: &str) -> napi::Result<Value> {
        let mut place = String::new();
        for step in &self.path {
            let _ = match step {
                Step::Key(key) => write!(place, "{}{}", if place.is_empty() { "" } else { "." }, key.escape_debug()),
                Step::Index(index) => write!(place, "[{index}]"),
            };
        }
        self.refusal = Some(format!("{}: {reason}", if place.is_empty() { "the policy" } else { &place }));
        Err(napi::Error::from_reason(reason))
    }

    fn builtin(&self, name: &str) -> napi::Result<Object<'static>> {
        self.env.get_global()?.get_named_property_unchecked(name)
    }

    fn call_builtin(&self, class: &str, name: &str, argument: Object<'_>) -> napi::Result<Object<'static>> {
        let class = self.builtin(class)?;
        class.get_named_property::<Function<'_, Object<'_>, Object<'static>>>(name)?.apply(class, argument)
    }
}

/// The object's own keys, but not its symbols.
fn names_of(object: Object<'_>, filter: KeyFilter) -> napi::Result<Vec<String>> {
    let keys = object.get_all_property_names(KeyCollectionMode::OwnOnly, filter, KeyConversion::NumbersToStrings)?;
    let mut names = Vec::new();
    for index in 0..keys.get_array_length()? {
        let key: Unknown<'_> = keys.get_element(index)?;
        if key.get_type()? == ValueType::String {
            names.push(String::from_unknown(key)?);
        }
    }
    Ok(names)
}

fn method<'env>(object: Object<'env>, name: &str) -> napi::Result<Option<Function<'env, ()>>> {
    let value: Unknown<'env> = object.get_named_property_unchecked(name)?;
    (value.get_type()? == ValueType::Function).then(|| Function::from_unknown(value)).transpose()
}

/// Whether its prototype, if it has one, is the last in the chain, as `Object.prototype` is.
fn is_plain(object: Object<'_>) -> napi::Result<bool> {
    let prototype = object.get_prototype()?;
    Ok(prototype.get_type()? != ValueType::Object
        || prototype.coerce_to_object()?.get_prototype()?.get_type()? != ValueType::Object)
}

fn text_of(value: Unknown<'_>) -> napi::Result<String> {
    value.coerce_to_string()?.into_utf8()?.into_owned()
}
