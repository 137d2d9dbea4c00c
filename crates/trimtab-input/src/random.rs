//! Random text that nobody can guess.

/// 128 random bits, in hexadecimal.
pub(crate) fn unguessable() -> Result<String, String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| format!("cannot get a random number: {error}"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
