//! Tests of saved_files.
