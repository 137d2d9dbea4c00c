//! Text that has to fit a status.

/// Cuts `text` to at most `limit` bytes, and marks the cut.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(limit.saturating_sub('…'.len_utf8()))])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortening_keeps_whole_characters() {
        assert_eq!(shorten("ééééé", 8), "éé…");
        assert_eq!(shorten("éééé", 8), "éééé");
    }
}
