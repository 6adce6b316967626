//! Gives each written value to the type that asks for it.

use std::collections::btree_map;

use serde::de::value::{MapAccessDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error as _, IntoDeserializer, MapAccess, Visitor};
use serde::forward_to_deserialize_any;

use super::fault::Fault;
use super::node::{Content, Node};

impl Node {
    fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Text(text) => Some(text),
            Content::Unset => None,
            Content::List(_) | Content::Section(_) if !self.is_override => None,
            Content::Section(_) if self.written.is_empty() => None,
            _ => Some(&self.written),
        }
    }

    fn whole<'de, V: Visitor<'de>>(&self, visitor: V) -> Result<V::Value, Fault> {
        match self.content {
            // 1e6 is a fair way to write a count.
            Content::Real(real) if real.fract() == 0.0 && real.abs() < 1e15 => {
                visitor.visit_i64(real as i64)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn read<'de, S: DeserializeSeed<'de>>(&self, seed: S) -> Result<S::Value, Fault> {
        seed.deserialize(self).map_err(|fault| fault.about(self))
    }
}

macro_rules! forward_to {
    ($target:ident: $($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
            self.$target(visitor)
        }
    )+};
}

impl<'de> Deserializer<'de> for &Node {
    type Error = Fault;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match &self.content {
            Content::Unset => visitor.visit_unit(),
            Content::Switch(switch) => visitor.visit_bool(*switch),
            Content::Whole(whole) => match (i64::try_from(*whole), u64::try_from(*whole)) {
                (Ok(signed), _) => visitor.visit_i64(signed),
                (_, Ok(unsigned)) => visitor.visit_u64(unsigned),
                _ => visitor.visit_f64(*whole as f64),
            },
            Content::Real(real) if real.is_nan() => Err(Fault::custom("nan is not a number")),
            Content::Real(real) => visitor.visit_f64(*real),
            Content::Text(text) => visitor.visit_str(text),
            Content::List(items) => SeqDeserializer::new(items.iter()).deserialize_any(visitor),
            Content::Section(entries) => visitor.visit_map(Entries::new(entries.iter())),
        }
        .map_err(|fault| fault.about(self))
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        match self.text() {
            Some(text) => visitor.visit_str(text),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        let cleared = self.written.is_empty() && matches!(self.content, Content::Text(_));
        if cleared || matches!(self.content, Content::Unset) {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        if !self.is_override || matches!(self.content, Content::List(_) | Content::Section(_)) {
            return self.deserialize_any(visitor);
        }
        let words = self.written.trim_matches(['[', ']']).split_terminator(',');
        let items: Vec<_> =
            words.map(|word| Node::from_word(self.name.clone(), word, &self.place)).collect();
        SeqDeserializer::new(items.iter()).deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match self.content {
            Content::Section(_) => self.deserialize_any(visitor),
            // serde would fill a struct from a list, field by field.
            _ => Err(Fault::not_a_section()),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        match &self.content {
            Content::Section(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Entries::new(entries.iter())))
            }
            _ => match self.text() {
                Some(text) => visitor.visit_enum(text.into_deserializer()),
                None => Err(Fault::unknown_variant(&self.written, variants)),
            },
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Fault> {
        visitor.visit_newtype_struct(self)
    }

    forward_to!(deserialize_str: deserialize_string);
    forward_to!(whole: deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    forward_to!(whole: deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    forward_to_deserialize_any! {
        bool f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct map identifier
        ignored_any
    }
}

impl IntoDeserializer<'_, Fault> for &Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The settings of a section. A fault in a name or a value is laid on that setting.
struct Entries<'a> {
    rest: std::vec::IntoIter<(&'a String, &'a Node)>,
    current: Option<&'a Node>,
}

impl<'a> Entries<'a> {
    fn new(entries: btree_map::Iter<'a, String, Node>) -> Self {
        let mut as_written = Vec::from_iter(entries);
        as_written.sort_by_key(|(_, node)| node.offset);
        Self { rest: as_written.into_iter(), current: None }
    }
}

impl<'de> MapAccess<'de> for Entries<'_> {
    type Error = Fault;

    fn next_key_seed<S>(&mut self, seed: S) -> Result<Option<S::Value>, Fault>
    where
        S: DeserializeSeed<'de>,
    {
        let Some((key, node)) = self.rest.next() else {
            return Ok(None);
        };
        self.current = Some(node);
        let key = seed.deserialize(key.as_str().into_deserializer());
        key.map(Some).map_err(|fault: Fault| fault.about(node))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        self.current.take().expect("serde asks for a key first").read(seed)
    }
}
