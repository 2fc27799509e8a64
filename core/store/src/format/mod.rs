//! The store's own record types, in one module for each format, and their conversions to and from
//! the model.
//!
//! No type of the model can be serialized, so renaming one of its fields or variants cannot change
//! stored data. A conversion from the model names every field and variant, and never uses `..`, so
//! an addition to the model does not compile until a record has a place for it.
//!
//! A change that a new field with a default cannot express needs a new format, and a migration.

pub(crate) mod v2;
