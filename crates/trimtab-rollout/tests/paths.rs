//! Items that are defined in `trimtab-object` stay usable by the paths at which they were released.
//! Tools that compare public APIs take such a re-export for a removal, so this stands in for them.
#![cfg(test)]

use serde_json::json;
use trimtab_kit::{
    api::ResourceVersion,
    conditions::shorten,
    controls::{
        DELETION_POLICY, DeletionPolicy, MANAGEMENT_POLICY, PAUSED, Pause, RECONCILE, UnknownValue,
    },
};
use trimtab_rollout::{
    SYSTEM_NAMESPACE,
    api::{
        Account, Assertion, AssertionType, Cel, ConditionEqual, FieldValue, FieldsEqual,
        KindSelector, Probe, ProbeSelector, SelectorType,
    },
    input::Package,
    release::{Flags, Releases, Wait},
};

#[test]
fn the_kits_items_are_where_they_were() {
    let names = [DELETION_POLICY, MANAGEMENT_POLICY, PAUSED, RECONCILE];
    assert_eq!(
        names.join(" ").replace("trimtab.dev/", ""),
        "deletion-policy management-policy paused reconcile"
    );
    let policy: Result<DeletionPolicy, UnknownValue> = "orphan".parse();
    assert_eq!((policy, "true".parse()), (Ok(DeletionPolicy::Orphan), Ok(Pause::Indefinite)));
    assert!(ResourceVersion::from("9").is_before(&"10".into()));
    assert_eq!(shorten("abcdefgh", 5), "ab…");
}

#[test]
fn the_rollouts_items_are_where_they_were() {
    let Account { namespace, .. } = "trimtab-system/deployer".parse().unwrap();
    assert_eq!(namespace, SYSTEM_NAMESPACE);
    let selector = json!({"type": "GroupKind", "groupKind": {"kind": "Pod"}});
    let assertions = json!([{"type": "CEL", "cel": {"expression": "true"}}]);
    let probe: Probe =
        serde_json::from_value(json!({"selector": selector, "assertions": assertions})).unwrap();
    assert!(matches!(
        probe.selector,
        ProbeSelector { type_: SelectorType::GroupKind, group_kind: Some(KindSelector { .. }), .. }
    ));
    assert!(matches!(
        probe.assertions[..],
        [Assertion {
            type_: AssertionType::Cel,
            cel: Some(Cel { .. }),
            condition_equal: None::<ConditionEqual>,
            fields_equal: None::<FieldsEqual>,
            field_value: None::<FieldValue>,
            ..
        }]
    ));
}

/// It only has to compile: callers spawn these.
#[expect(dead_code, reason = "it is never called")]
fn calls_can_move_between_threads(releases: &Releases, package: &Package, flags: &Flags) {
    fn is_send(_: impl Send) {}
    is_send(releases.plan(package, flags));
    is_send(releases.apply(package, flags, Wait::No, &mut |_| {}));
    is_send(releases.rollback("shop", None, flags, Wait::No, &mut |_| {}));
}

#[test]
fn a_package_can_cross_catch_unwind() {
    fn is_unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    is_unwind_safe::<trimtab_rollout::input::Package>();
}
