//! Choosing how a frame gets into the page cache, from what has been written since the last fsync began.
//!
//! | Workload | Frames go by | Because |
//! |---|---|---|
//! | Few frames | System call | A store dirties a whole large folio, up to 2 MiB for the next fsync to write. A system call dirties only its own blocks. |
//! | Large frames | System call | The kernel need not zero a page that it is about to fill. Even the odd small frame must not be stored, as its fault would zero the pages of the large ones after it. |
//! | Many small frames | Store, into pages that another thread has made | A system call for each would cost several times the copy, and making a page can take milliseconds. |

/// That is all of them under a light load or a group commit, and next to none under a heavy load.
const FEW_FRAMES: u64 = 256;
/// On average.
const LARGE_FRAME_BYTES: u64 = 32 << 10;
/// How much is stored between two requests for more pages.
const PREFAULT_STEP_BYTES: u64 = 2 << 20;

#[derive(Debug, Default)]
pub(crate) struct Workload {
    frames: u64,
    bytes: u64,
    /// How much more may be stored before pages are next wanted.
    until_prefault_bytes: u64,
    wants_prefault: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    SystemCall,
    Store,
}

impl Workload {
    pub(crate) fn note_fsync_began(&mut self) {
        self.frames = 0;
        self.bytes = 0;
    }

    /// Counts a frame, and says how it is to go.
    pub(crate) fn route(&mut self, frame_bytes: usize) -> Route {
        let frame_bytes = frame_bytes as u64;
        self.frames += 1;
        self.bytes += frame_bytes;
        if self.frames <= FEW_FRAMES || self.bytes >= self.frames * LARGE_FRAME_BYTES {
            return Route::SystemCall;
        }
        self.until_prefault_bytes = self.until_prefault_bytes.saturating_sub(frame_bytes);
        if self.until_prefault_bytes == 0 {
            self.until_prefault_bytes = PREFAULT_STEP_BYTES;
            self.wants_prefault = true;
        }
        Route::Store
    }

    pub(crate) fn take_prefault_request(&mut self) -> bool {
        std::mem::take(&mut self.wants_prefault)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of these frames are stored, and how often pages are asked for.
    fn stores_and_requests(workload: &mut Workload, sizes: impl Iterator<Item = usize>) -> (u32, u32) {
        let mut stores = 0;
        let mut requests = 0;
        for size in sizes {
            stores += u32::from(workload.route(size) == Route::Store);
            requests += u32::from(workload.take_prefault_request());
        }
        (stores, requests)
    }

    #[test]
    fn only_a_run_of_small_frames_is_stored_and_has_its_pages_made_ahead() {
        let mut workload = Workload::default();
        let small = |count| std::iter::repeat_n(1024, count);
        assert_eq!(stores_and_requests(&mut workload, small(256 + 5000)), (5000, 3));
        workload.note_fsync_began();
        assert_eq!(stores_and_requests(&mut workload, small(256)), (0, 0));
        workload.note_fsync_began();
        let mixed = [1 << 20, 1024, 1024].into_iter().cycle().take(3000);
        assert_eq!(stores_and_requests(&mut workload, mixed), (0, 0));
    }
}
