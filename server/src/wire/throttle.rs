//! The limits on clients that have not logged in.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use firesteel_engine::{Error, error};
use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_PENDING: usize = 1000;
const PERIOD: Duration = Duration::from_secs(60);
/// Failed logins in a period from one address. Many people may share an address, so one user's
/// wrong password does not lock the others out.
const MAX_FAILURES_OF_USER: usize = 20;
const MAX_FAILURES: usize = 200;

/// The clients that are logging in. The oldest makes way, so silent ones cannot keep others out.
#[derive(Default)]
pub struct Pending(Mutex<(u64, BTreeMap<u64, oneshot::Sender<()>>)>);

impl Pending {
    /// Ends when so many have come later that this one must go.
    pub async fn displaced(&self) {
        struct Place<'a>(&'a Pending, u64);
        impl Drop for Place<'_> {
            fn drop(&mut self) {
                self.0.0.lock().1.remove(&self.1);
            }
        }
        let (sender, displaced) = oneshot::channel();
        let _place = {
            let (arrivals, waiting) = &mut *self.0.lock();
            *arrivals += 1;
            waiting.insert(*arrivals, sender);
            if waiting.len() > MAX_PENDING {
                waiting.pop_first();
            }
            Place(self, *arrivals)
        };
        displaced.await.ok();
    }
}

/// For each address, when its first failure of the period was, and the user of each.
#[derive(Default)]
pub struct Failures(Mutex<HashMap<IpAddr, (Instant, Vec<String>)>>);

impl Failures {
    /// Runs `verify`, unless there have been too many failures. Attempts take turns, so that many
    /// at once get no more guesses.
    pub fn attempt<T>(
        &self,
        address: IpAddr,
        user: &str,
        verify: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (mut all, user) = (self.0.lock(), &user[..user.floor_char_boundary(64)]);
        all.retain(|_, (first, _)| first.elapsed() < PERIOD);
        if let Some((first, users)) = all.get(&address)
            && (users.len() >= MAX_FAILURES
                || users.iter().filter(|own| *own == user).count() >= MAX_FAILURES_OF_USER)
        {
            let seconds = PERIOD.saturating_sub(first.elapsed()).as_secs() + 1;
            return Err(error!(
                INVALID_AUTHORIZATION,
                "too many failed logins; try again in {seconds} seconds"
            ));
        }
        verify().inspect_err(|_| {
            all.entry(address).or_insert((Instant::now(), Vec::new())).1.push(user.to_owned())
        })
    }
}
