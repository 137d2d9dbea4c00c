//! A bar chart, as SVG.

/// Each group is a title, and the seconds of each tool.
pub(crate) fn draw(title: &str, groups: &[(&str, Vec<(&str, f64)>)]) -> String {
    let longest = groups
        .iter()
        .flat_map(|(_, bars)| bars)
        .map(|(_, seconds)| *seconds)
        .fold(f64::EPSILON, f64::max);
    let mut body = format!(r#"<text x="12" y="24" font-weight="bold">{title}</text>"#);
    let mut y = 34;
    for (group, bars) in groups {
        body += &format!("\n<text x=\"12\" y=\"{}\" font-weight=\"bold\">{group}</text>", y + 20);
        y += 28;
        for (tool, seconds) in bars {
            let width = (seconds / longest * 420.0).max(1.0);
            let line = y + 12;
            let fill = if tool.starts_with("trimtab") { "#0b6bcb" } else { "#9aa4af" };
            body += &format!(
                "\n<text x=\"190\" y=\"{line}\" text-anchor=\"end\">{tool}</text>\
                 <rect x=\"198\" y=\"{y}\" width=\"{width:.1}\" height=\"15\" fill=\"{fill}\"/>\
                 <text x=\"{:.1}\" y=\"{line}\">{seconds:.2} s</text>",
                204.0 + width
            );
            y += 19;
        }
    }
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"690\" height=\"{}\" font-family=\"sans-serif\" font-size=\"13\" fill=\"#1f2328\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}\n</svg>\n",
        y + 10
    )
}
