//! The C library. `cbindgen.toml` has the conventions that head the generated header.
//!
//! All of its `unsafe` is in three modules: `pointers` for what the caller passes, `values` for
//! Rust values that the caller stores, and `handles` for those that the library does.
#![allow(non_camel_case_types, reason = "they are C's names")]

mod call;
mod clock;
mod cluster;
mod handles;
mod keeper;
mod leases;
mod locks;
mod node;
mod own;
mod pointers;
mod range;
#[allow(dead_code, reason = "only C names some of its constants")]
mod reads;
mod requests;
mod router;
mod signals;
mod state;
mod uncertainty;
mod values;
mod waits;
mod writes;

#[cfg(test)]
mod header;
