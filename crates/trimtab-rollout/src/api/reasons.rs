//! The reasons of the conditions. Each settles its condition's status.

trimtab_kit::reasons! {
    /// Of a deployment: how its template's revision is getting on.
    pub(crate) enum Progressing {
        NewClusterObjectSetProgressing = True,
        NewClusterObjectSetProgressed = False,
        ProgressDeadlineExceeded = False,
        InvalidSpecification = False,
        AwaitingApproval = False,
        Observing = False,
    }
}

trimtab_kit::reasons! {
    /// Of a deployment: whether its objects are healthy now.
    pub(crate) enum Available {
        Available = True,
        Unavailable = False,
        NoActiveRevision = False,
    }
}

trimtab_kit::reasons! {
    /// Of a revision.
    pub(crate) enum Ready {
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
    }
}

/// A deployment's conditions in the terms of kstatus and `kubectl wait`.
pub(crate) mod summary {
    trimtab_kit::reasons! {
        pub(crate) enum Ready { RolledOut = True, NotRolledOut = False, Unavailable = False }
    }

    trimtab_kit::reasons! {
        pub(crate) enum Stalled { Stuck = True, NotStuck = False }
    }
}

impl Ready {
    /// The reasons that waiting does not change.
    pub(crate) const HOPELESS: [Self; 3] =
        [Self::ObjectsFailed, Self::ObjectCollision, Self::InvalidSpecification];
}
