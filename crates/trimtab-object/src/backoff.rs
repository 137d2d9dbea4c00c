//! How long to wait before trying again.

use std::time::Duration;

/// Delays that double up to a cap. Each is cut by up to a quarter at random, so that resources
/// which failed together do not retry together.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
}

impl Backoff {
    /// Starts at `first`, and never passes `cap`.
    pub const fn new(first: Duration, cap: Duration) -> Self {
        Self { first, cap }
    }

    /// The delay after this many failures in a row, counted from one.
    pub fn after(self, failures: u32) -> Duration {
        self.after_with(failures, fastrand::f64())
    }

    /// Like [`after`](Self::after), with the caller's own random number from 0 to 1.
    pub fn after_with(self, failures: u32, random: f64) -> Duration {
        let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
        jitter(self.first.saturating_mul(factor).min(self.cap), random)
    }
}

/// Cuts `delay` by up to a quarter. `random` is from 0 to 1.
pub fn jitter(delay: Duration, random: f64) -> Duration {
    let cut = Duration::try_from_secs_f64(delay.as_secs_f64() * random.clamp(0.0, 1.0) / 4.0);
    delay.saturating_sub(cut.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap_less_a_quarter_at_most() {
        let backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(60));
        for (failures, full) in [(1, 4.0), (2, 8.0), (4, 32.0), (5, 60.0), (u32::MAX, 60.0)] {
            let delay = backoff.after(failures).as_secs_f64();
            assert!((full * 0.75..=full).contains(&delay), "{failures}: {delay}");
        }
    }
}
