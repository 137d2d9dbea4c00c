//! The reasons of the conditions. Each settles its condition's status.

trimtab_object::reasons! {
    /// Of a deployment: how its template's revision is getting on.
    pub enum Progressing {
        NewClusterObjectSetProgressing = True,
        NewClusterObjectSetProgressed = False,
        ProgressDeadlineExceeded = False,
        RolloutFailed = False,
        RolledBack = False,
        InvalidSpecification = False,
        AwaitingApproval = False,
        Observing = False,
    }
}

trimtab_object::reasons! {
    /// Of a deployment: whether its objects are healthy now.
    pub enum Available {
        Available = True,
        Unavailable = False,
        NoActiveRevision = False,
        CannotBeChecked = Unknown,
    }
}

trimtab_object::reasons! {
    /// Of a revision.
    pub enum Ready {
        AllObjectsReady = True,
        Pending = False,
        ObjectsNotReady = False,
        ObjectsFailed = False,
        ObjectCollision = False,
        DataLossHeld = False,
        PreconditionsNotMet = False,
        InvalidSpecification = False,
        Superseded = False,
        Archiving = False,
        ObjectsInUse = False,
        Archived = False,
        CannotBeChecked = Unknown,
    }
}

/// A deployment's conditions in the terms of kstatus and `kubectl wait`.
pub mod summary {
    trimtab_object::reasons! {
        pub enum Ready { RolledOut = True, NotRolledOut = False, Unavailable = False, CannotBeChecked = Unknown }
    }

    trimtab_object::reasons! {
        pub(crate) enum Stalled { Stuck = True, NotStuck = False }
    }
}

impl Progressing {
    /// The reasons which say that the template's rollout has failed.
    pub const FAILED: [Self; 3] =
        [Self::ProgressDeadlineExceeded, Self::RolloutFailed, Self::RolledBack];
}

impl Ready {
    /// The reasons that waiting does not change.
    pub const HOPELESS: [Self; 3] =
        [Self::ObjectsFailed, Self::ObjectCollision, Self::InvalidSpecification];
}

#[cfg(test)]
mod tests {
    use trimtab_object::conditions::Reason;

    use super::*;

    fn assert_stored_as<R: Reason>(type_: &str, status: &str, reasons: &[R], names: &str) {
        let stored =
            reasons.iter().map(|reason| (R::TYPE, reason.truth().as_str(), reason.as_str()));
        let released = names.split(' ').map(|name| (type_, status, name));
        assert_eq!(Vec::from_iter(stored), Vec::from_iter(released));
    }

    #[test]
    fn every_released_reason_has_its_name_and_its_status() {
        use Progressing::*;
        assert_stored_as(
            "Progressing",
            "True",
            &[NewClusterObjectSetProgressing],
            "NewClusterObjectSetProgressing",
        );
        assert_stored_as(
            "Progressing",
            "False",
            &[
                NewClusterObjectSetProgressed,
                ProgressDeadlineExceeded,
                InvalidSpecification,
                AwaitingApproval,
                Observing,
            ],
            "NewClusterObjectSetProgressed ProgressDeadlineExceeded InvalidSpecification AwaitingApproval Observing",
        );
        assert_stored_as("Available", "True", &[Available::Available], "Available");
        assert_stored_as(
            "Available",
            "False",
            &[Available::Unavailable, Available::NoActiveRevision],
            "Unavailable NoActiveRevision",
        );

        assert_stored_as("Ready", "True", &[Ready::AllObjectsReady], "AllObjectsReady");
        assert_stored_as(
            "Ready",
            "False",
            &[
                Ready::Pending,
                Ready::ObjectsNotReady,
                Ready::ObjectsFailed,
                Ready::ObjectCollision,
                Ready::PreconditionsNotMet,
                Ready::InvalidSpecification,
                Ready::Superseded,
                Ready::Archiving,
                Ready::Archived,
            ],
            "Pending ObjectsNotReady ObjectsFailed ObjectCollision PreconditionsNotMet \
             InvalidSpecification Superseded Archiving Archived",
        );

        assert_stored_as("Ready", "True", &[summary::Ready::RolledOut], "RolledOut");
        assert_stored_as(
            "Ready",
            "False",
            &[summary::Ready::NotRolledOut, summary::Ready::Unavailable],
            "NotRolledOut Unavailable",
        );
        assert_stored_as("Stalled", "True", &[summary::Stalled::Stuck], "Stuck");
        assert_stored_as("Stalled", "False", &[summary::Stalled::NotStuck], "NotStuck");
    }
}
