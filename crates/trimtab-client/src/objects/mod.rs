//! Reading and writing the objects that a release or a resource manages. What `trimtab-object`
//! decides without I/O, this carries out, for rollouts and for a resource's children alike.

pub mod contents;
mod discovery;
pub mod faults;
pub mod lists;
pub mod owners;
mod write;

pub use self::{
    discovery::Discovery,
    write::{Effect, Update, Write},
};
