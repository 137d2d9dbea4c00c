//! CEL assertions. The interpreter has no cost limit, so expressions are bounded before they run.

use std::{collections::HashMap, sync::Arc};

use cel::{
    Context, IdedExpr,
    common::ast::{EntryExpr, Expr},
    parser::Parser,
};
use serde_json::Value;

const LENGTH: usize = 1024;
const PARSER_DEPTH: u16 = 24;
/// The parser recurses through large frames, and a caller's own stack may be small.
const PARSER_STACK: usize = 64 << 20;
/// The interpreter recurses over the tree, and a long chain of `+` is a deep one.
const TREE_DEPTH: usize = 64;
/// Each `map` can double its input, so their number is bounded as well as their nesting.
const MACROS: usize = 4;
/// The bound on nodes × (longest list) ^ (nesting of macros).
const STEPS: usize = 1_000_000;

#[derive(Debug)]
pub(super) struct Expression {
    tree: IdedExpr,
    shape: Shape,
}

#[derive(Clone, Copy, Debug, Default)]
struct Shape {
    nodes: usize,
    depth: usize,
    macros: usize,
    nesting: u32,
}

impl Expression {
    pub(super) fn compile(text: &str) -> Result<Self, String> {
        if text.len() > LENGTH {
            return Err(format!("a CEL expression has at most {LENGTH} bytes"));
        }
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(PARSER_STACK);
            let parser = parser.spawn_scoped(scope, || Self::parse(text));
            let parser = parser.map_err(|error| format!("cannot start the CEL parser: {error}"))?;
            parser.join().unwrap_or_else(|_| Err("invalid CEL".to_owned()))
        })
    }

    fn parse(text: &str) -> Result<Self, String> {
        let tree =
            Parser::new().max_recursion_depth(PARSER_DEPTH).parse(text).map_err(|errors| {
                format!("invalid CEL: {}", errors.to_string().lines().next().unwrap_or_default())
            })?;
        let shape = shape(&tree);
        if shape.macros > MACROS || shape.nesting > 2 || shape.depth > TREE_DEPTH {
            return Err(format!(
                "the CEL expression is too costly: use at most {MACROS} macros such as all and map, \
                 nested at most 2 deep, and at most {TREE_DEPTH} levels of operators"
            ));
        }
        Ok(Self { tree, shape })
    }

    pub(super) fn run(&self, object: &Value) -> Result<bool, String> {
        let rounds = longest(object).max(1).saturating_pow(self.shape.nesting);
        if rounds.saturating_mul(self.shape.nodes) > STEPS {
            return Err("the object's lists are too long for this expression".to_owned());
        }
        let mut context = Context::default();
        context.add_variable_from_value("self", convert(object));
        match context.resolve(&self.tree) {
            Ok(cel::Value::Bool(answer)) => Ok(answer),
            Ok(_) => Err("its result is not true or false".to_owned()),
            Err(error) => Err(crate::shorten(&error.to_string(), 120)),
        }
    }
}

fn shape(tree: &IdedExpr) -> Shape {
    let children: Vec<&IdedExpr> = match &tree.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Comprehension(comprehension) => vec![
            &comprehension.iter_range,
            &comprehension.accu_init,
            &comprehension.loop_cond,
            &comprehension.result,
        ],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Select(select) => vec![&select.operand],
        Expr::Map(cel::common::ast::MapExpr { entries })
        | Expr::Struct(cel::common::ast::StructExpr { entries, .. }) => (entries.iter())
            .flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            })
            .collect(),
        Expr::Ident(_) | Expr::Literal(_) | Expr::Unspecified => Vec::new(),
    };
    let body = match &tree.expr {
        Expr::Comprehension(comprehension) => Some(shape(&comprehension.loop_step)),
        _ => None,
    };
    let body =
        body.map(|inner| Shape { macros: inner.macros + 1, nesting: inner.nesting + 1, ..inner });
    children.into_iter().map(shape).chain(body).fold(
        Shape { nodes: 1, ..Shape::default() },
        |sum, child| Shape {
            nodes: sum.nodes + child.nodes,
            depth: sum.depth.max(child.depth + 1),
            macros: sum.macros + child.macros,
            nesting: sum.nesting.max(child.nesting),
        },
    )
}

fn longest(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(longest).fold(items.len(), usize::max),
        Value::Object(map) => map.values().map(longest).fold(map.len(), usize::max),
        _ => 0,
    }
}

/// Converts JSON to a CEL value. The `cel` crate's own conversion makes a positive integer
/// unsigned, and then `replicas + 1` fails.
fn convert(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(flag) => cel::Value::Bool(*flag),
        Value::Number(number) => number
            .as_i64()
            .map_or(cel::Value::Float(number.as_f64().unwrap_or(0.0)), cel::Value::Int),
        Value::String(text) => text.as_str().into(),
        Value::Array(items) => cel::Value::List(Arc::new(items.iter().map(convert).collect())),
        Value::Object(map) => map
            .iter()
            .map(|(key, field)| (key.clone(), convert(field)))
            .collect::<HashMap<_, _>>()
            .into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn costly_expressions_are_refused_before_they_run() {
        let doubling = format!("['a']{}.size() > 0", ".map(x, x + x)".repeat(40));
        let nested = "self.l.all(a, self.l.all(b, self.l.all(c, true)))".to_owned();
        for text in [
            doubling,
            nested,
            "(".repeat(500) + "1" + &")".repeat(500),
            "1+".repeat(500) + "1",
            "!".repeat(2000),
        ] {
            assert!(Expression::compile(&text).is_err(), "{text}");
        }
        let deepest = Expression::compile(&("1+".repeat(15) + "1 == 16")).unwrap();
        assert_eq!(deepest.run(&json!({})), Ok(true));
        let square = Expression::compile("self.l.all(a, self.l.all(b, a == b))").unwrap();
        assert_eq!(square.run(&json!({"l": vec![1; 50]})), Ok(true));
        assert!(square.run(&json!({"l": vec![1; 5000]})).unwrap_err().contains("too long"));
    }
}
