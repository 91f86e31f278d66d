//! The call of each kind of kernel's skeleton.

mod attention;
mod product;
mod rows;
mod scan;
mod streamed;
mod tiles;
