//! Tests of help.
