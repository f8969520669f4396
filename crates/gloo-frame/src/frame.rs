//! Fixed-size frames, which let payloads of different lengths share one all-gather.

const LENGTH_BYTES: usize = 4;

/// The maximum size of a frame's payload or of a record, from 1 to 65,536 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Capacity(u32);

impl Capacity {
    /// 65,536 bytes, which is also the Python module's default.
    pub const MAX: Self = Self(65_536);

    /// Creates a capacity of `bytes` bytes.
    ///
    /// # Errors
    /// [`FrameError::InvalidCapacity`] unless it is 1 to 65,536.
    pub const fn new(bytes: usize) -> Result<Self, FrameError> {
        if bytes == 0 || bytes > Self::MAX.get() {
            return Err(FrameError::InvalidCapacity { bytes });
        }
        Ok(Self(bytes as u32))
    }

    /// Returns the capacity in bytes.
    #[must_use]
    pub const fn get(self) -> usize {
        self.0 as usize
    }

    /// Returns the size of a whole frame, which is the capacity plus four bytes for the length.
    #[must_use]
    pub const fn frame_len(self) -> usize {
        LENGTH_BYTES + self.get()
    }

    fn of_frame(frame: &[u8]) -> Result<Self, FrameError> {
        Self::new(frame.len().saturating_sub(LENGTH_BYTES))
    }
}

/// Writes `payload` into `frame`, overwriting all of it. The buffer's length sets the capacity.
///
/// ```
/// use gloo_frame::{Capacity, decode_frame, encode_frame};
///
/// let mut frame = vec![0xff; Capacity::new(4)?.frame_len()];
/// encode_frame(b"hi", &mut frame)?;
/// assert_eq!(frame, b"\0\0\0\x02hi\0\0");
/// assert_eq!(decode_frame(&frame)?, b"hi");
/// # Ok::<(), gloo_frame::FrameError>(())
/// ```
///
/// # Errors
/// Fails if the buffer is not 5 to 65,540 bytes long, or the payload does not fit. The buffer is
/// then unchanged.
pub fn encode_frame(payload: &[u8], frame: &mut [u8]) -> Result<(), FrameError> {
    let capacity = Capacity::of_frame(frame)?.get();
    if payload.len() > capacity {
        return Err(FrameError::PayloadTooLarge { len: payload.len(), capacity });
    }
    let (length, body) = frame.split_at_mut(LENGTH_BYTES);
    let (used, padding) = body.split_at_mut(payload.len());
    length.copy_from_slice(&(payload.len() as u32).to_be_bytes());
    used.copy_from_slice(payload);
    padding.fill(0);
    Ok(())
}

/// Returns the payload of a frame.
///
/// # Errors
/// Fails if `frame` is not exactly what [`encode_frame`] would write.
pub fn decode_frame(frame: &[u8]) -> Result<&[u8], FrameError> {
    let capacity = Capacity::of_frame(frame)?.get();
    let (length, body) =
        frame.split_first_chunk().ok_or(FrameError::InvalidCapacity { bytes: 0 })?;
    let len = u32::from_be_bytes(*length) as usize;
    let (payload, padding) =
        body.split_at_checked(len).ok_or(FrameError::InvalidLength { len, capacity })?;
    // A fold has no early exit, so it is vectorised; most of a full frame is padding.
    if padding.iter().fold(0, |bits, byte| bits | byte) != 0 {
        return Err(FrameError::NonZeroPadding);
    }
    Ok(payload)
}

/// An error from encoding or decoding a frame.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// The capacity is out of range. Code `bad_limit`.
    #[error("a capacity of {bytes} bytes is out of range; use 1 to 65536")]
    #[non_exhaustive]
    InvalidCapacity {
        /// The capacity that was asked for, or that the buffer's length implies.
        bytes: usize,
    },
    /// The payload does not fit. Code `payload_too_large`.
    #[error("a payload of {len} bytes exceeds the capacity of {capacity}; use a larger frame")]
    #[non_exhaustive]
    PayloadTooLarge {
        /// The payload's length.
        len: usize,
        /// The frame's capacity.
        capacity: usize,
    },
    /// The frame's length field is larger than its capacity. Code `invalid_frame_length`.
    #[error("the frame's length of {len} bytes exceeds its capacity of {capacity}")]
    #[non_exhaustive]
    InvalidLength {
        /// The value of the length field.
        len: usize,
        /// The frame's capacity.
        capacity: usize,
    },
    /// The padding after the payload is not all zeros. Code `nonzero_padding`.
    #[error("the frame's padding is not zero")]
    NonZeroPadding,
}

impl FrameError {
    /// Returns a stable code for programs to match on. Messages may change, but codes do not.
    #[must_use]
    pub fn code(&self) -> &'static str {
        match self {
            Self::InvalidCapacity { .. } => "bad_limit",
            Self::PayloadTooLarge { .. } => "payload_too_large",
            Self::InvalidLength { .. } => "invalid_frame_length",
            Self::NonZeroPadding => "nonzero_padding",
        }
    }
}
