//! The builder in real cargo builds of small projects. It needs a Unix shell for its stand-in tools.
#![cfg(unix)]

mod builds;
mod cache;
mod project;
