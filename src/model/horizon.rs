//! Views of a model that score for a horizon.

use std::sync::Arc;

use super::snapshot::Model;
use crate::error::{Error, Result};
use crate::scoring::temporal::{Horizon, HorizonTerm, TemporalModel};

impl Model {
    /// `None` unless the model was fitted to implicit feedback with times.
    pub fn temporal(&self) -> Option<&TemporalModel> {
        self.temporal.as_deref()
    }

    pub fn with_temporal(self, temporal: Option<TemporalModel>) -> Self {
        let mut model = Self { temporal: temporal.map(Arc::new), ..self };
        model.align_latest_time();
        model
    }

    /// The histories may lack the users with the newest events, or all users.
    pub(super) fn align_latest_time(&mut self) {
        if let Some(temporal) = &self.temporal {
            self.histories.events_mut().raise_latest_time(temporal.timeline.reference_time());
        }
    }

    /// The same model, whose [`Self::scorer`] predicts `horizon`, or ignores times if that is
    /// `None`. Every query of the result follows the horizon, as do those of its fold-in users.
    pub fn with_horizon(&self, horizon: Option<Horizon>) -> Result<Self> {
        let create_term = |horizon: Horizon| {
            let temporal = self.temporal.as_ref().ok_or_else(|| {
                Error::Invalid(format!("horizon={:?} needs a fit with times", horizon.name()))
            })?;
            let rankers = &self.index_cache.rankers;
            HorizonTerm::new(horizon, temporal, &self.factors, &self.histories, rankers)
                .map(Arc::new)
        };
        Ok(Self { horizon_term: horizon.map(create_term).transpose()?, ..self.clone() })
    }

    pub fn horizon(&self) -> Option<Horizon> {
        self.horizon_term.as_ref().map(|term| term.horizon())
    }
}
