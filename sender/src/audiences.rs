use std::{ops::Index, sync::Arc};

use closedts_wire::Settings;
use foldhash::HashMap;
use slab::Slab;

use crate::groups::PolicyIndex;

/// The distinct settings in use, so that a range holds only a small number.
#[derive(Default)]
pub(crate) struct Audiences {
    audiences: Slab<Audience>,
    /// By the address of the settings. The slab keeps each alive, so no address comes twice.
    ids: HashMap<usize, AudienceId>,
}

#[derive(Clone, Copy)]
pub(crate) struct AudienceId(u32);

pub(crate) struct Audience {
    pub(crate) settings: Arc<Settings>,
    pub(crate) policy: PolicyIndex,
    ranges: usize,
}

impl Audiences {
    pub(crate) fn join(&mut self, settings: &Arc<Settings>, policy: PolicyIndex) -> AudienceId {
        let id = *self.ids.entry(Arc::as_ptr(settings).addr()).or_insert_with(|| {
            let settings = settings.clone();
            AudienceId(self.audiences.insert(Audience { settings, policy, ranges: 0 }) as u32)
        });
        self.audiences[id.0 as usize].ranges += 1;
        id
    }

    pub(crate) fn leave(&mut self, AudienceId(id): AudienceId) {
        let audience = &mut self.audiences[id as usize];
        audience.ranges -= 1;
        if audience.ranges == 0 {
            self.ids.remove(&Arc::as_ptr(&self.audiences.remove(id as usize).settings).addr());
        }
    }
}

impl Index<AudienceId> for Audiences {
    type Output = Audience;

    #[inline]
    fn index(&self, AudienceId(id): AudienceId) -> &Audience {
        &self.audiences[id as usize]
    }
}
