//! A release converges after kills, races, restores and a bad network.

mod dead_ends;
mod faults;
mod races;
