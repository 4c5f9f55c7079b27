//! A deserializer that takes each JSON value only as what it is.
//!
//! Serde's own would read a list as an object's fields in order, an object as one of a choice of words, and `null`
//! as an absent key. Each of those could turn a mistake in a policy into a rule that is silently lost.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{Error as _, Expected, IntoDeserializer, Unexpected, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Value};

use crate::callback::Callback;

#[derive(Clone, Copy)]
pub struct StrictJson<'a> {
    value: &'a Value,
    takes_null: bool,
}

impl<'a> StrictJson<'a> {
    pub fn new(value: &'a Value) -> Self {
        Self { value, takes_null: false }
    }

    /// The error for a value of another type than the `expected` one.
    fn mismatch(self, expected: &dyn Expected) -> Error {
        let found = match self.value {
            Value::Null => Unexpected::Unit,
            Value::Bool(switch) => Unexpected::Bool(*switch),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => Unexpected::Signed(whole),
                None => Unexpected::Float(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => Unexpected::Str(text),
            Value::Array(_) => Unexpected::Seq,
            Value::Object(_) => Unexpected::Map,
        };
        Error::invalid_type(found, expected)
    }
}

/// A `null` lifts a limit, and a request rule's `when` is any value that the caller likes.
pub fn may_hold_null(key: &str) -> bool {
    key == "limits" || key == "when"
}

impl<'de> Deserializer<'de> for StrictJson<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Array(_) => self.deserialize_seq(visitor),
            Value::Object(_) => self.deserialize_map(visitor),
            Value::String(_) => self.deserialize_string(visitor),
            Value::Bool(_) => self.deserialize_bool(visitor),
            Value::Number(number) => number.deserialize_any(visitor),
            Value::Null => visitor.visit_unit(),
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = self.value.as_array().ok_or_else(|| self.mismatch(&visitor))?;
        visitor.visit_seq(SeqDeserializer::new(items.iter().map(|value| Self { value, ..self })))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = self.value.as_object().ok_or_else(|| self.mismatch(&visitor))?;
        visitor.visit_map(MapDeserializer::new(
            entries
                .iter()
                .map(|(key, value)| (key.as_str(), Self { value, takes_null: self.takes_null || may_hold_null(key) })),
        ))
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.value.as_str().ok_or_else(|| self.mismatch(&visitor))?;
        visitor.visit_borrowed_str(text)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let switch = self.value.as_bool().ok_or_else(|| self.mismatch(&visitor))?;
        visitor.visit_bool(switch)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null if self.takes_null => visitor.visit_none(),
            Value::Null => Err(Error::custom("must not be null")),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match (name == "Callback", Callback::of(self.value).is_some()) {
            (true, false) => Err(Error::custom("expected a function")),
            (false, true) => Err(Error::custom("expected an object, not a function")),
            _ if self.value.is_array() => Err(Error::custom("expected an object, not a list")),
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.value {
            Value::String(_) => self.value.deserialize_enum(name, words, visitor),
            _ => Err(Error::custom(format_args!("expected one of {}", words.join(", ")))),
        }
    }

    forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct identifier ignored_any
    }
}

impl<'de> IntoDeserializer<'de, Error> for StrictJson<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
