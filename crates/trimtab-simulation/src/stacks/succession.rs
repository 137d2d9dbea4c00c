//! A simulated Application has a release's objects. It must have let go before any of them is taken.

use trimtab_object::{json::Fields, names::mark};
use trimtab_release::{
    Predecessor,
    gitops::{Kind, Name},
};
use trimtab_rollout::{api::Mode, identity::ApiScope};
use trimtab_stack::planner::{Part, Succession, Task};

use super::{
    cluster::Cluster,
    commit::{APPS, Edit, OWN},
    planning::Options,
    world::{Event, World},
};

impl Cluster {
    /// Gives the part the Application of its name, if that is at work. `mode` is the release's.
    pub(super) fn find_predecessor(&self, part: &mut Part, mode: Mode) {
        let name = part.name.name().to_owned();
        if let (Task::Apply { succession, .. }, true) =
            (&mut part.task, self.applications.contains(&name))
        {
            let predecessor = Predecessor {
                name: Name::new(Kind::Application, "argocd", &name),
                uid: name,
                parent: None,
            };
            *succession =
                Some(Box::new(Succession::new(vec![(predecessor, None)], Vec::new(), mode)));
        }
    }
}

/// The uid of each application's object, and whether a release has it.
fn objects(world: &World) -> [(String, bool); 2] {
    let server = &world.cluster.lock().server;
    [0, 1].map(|app| {
        let object = &server.objects[OWN[app]];
        (object.text("metadata.uid").to_owned(), object.label(mark::GROUP).is_some())
    })
}

#[test]
fn an_application_lets_go_before_its_objects_are_taken_whatever_comes_between() {
    let (adopt, mut seen) =
        (Options { adopt: Some(Mode::Enforce), ..Options::default() }, [false; 2]);
    let observe = Options { adopt: Some(Mode::Observe), ..adopt };
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(ApiScope::Cluster, seed);
        for app in [0, 1] {
            world
                .take(Event::Edit(Edit::Add { app, has_hooks: false, rolls_back: false }))
                .unwrap();
            let Cluster { server, applications, .. } = &mut *world.cluster.lock();
            server.create(OWN[app], 0).unwrap();
            applications.insert(APPS[app].to_owned());
        }
        world.take(Event::Edit(Edit::Needs(1, 0))).unwrap();
        let before = objects(&world);
        for _ in 0..60 {
            let app = random.usize(..2);
            let event = match random.u8(..16) {
                0 => Event::Apply(0, adopt),
                1 => Event::Apply(0, observe),
                2 => Event::Apply(0, Options { only: Some(app), ..adopt }),
                3 => Event::Kill(0),
                4 => Event::SetMode(app, Mode::Enforce),
                _ => Event::Turns(1),
            };
            world.take(event).unwrap();
            for (app, (_, is_taken)) in objects(&world).into_iter().enumerate() {
                let is_at_work = world.cluster.lock().applications.contains(APPS[app]);
                assert!(!(is_taken && is_at_work), "seed {seed}: both have {}", OWN[app]);
                seen[usize::from(is_taken)] = true;
            }
        }
        [Event::Apply(0, adopt), Event::Rest]
            .into_iter()
            .for_each(|event| world.take(event).unwrap());
        assert_eq!(
            objects(&world),
            before.map(|(uid, _)| (uid, true)),
            "seed {seed}: {:?}",
            world.last
        );
    }
    assert_eq!(seen, [true; 2]);
}
