//! What a rank publishes in the store so that the others can connect to it.
//!
//! An entry is a blob with the host's name, a blob with a `sockaddr_storage` and an unused word,
//! and then one word for each rank: the token that this rank must send when it connects.

use std::net::{IpAddr, SocketAddr, SocketAddrV6};

use gloo_frame::MAX_WORLD_SIZE;

use crate::wire::{DecodeError, Decoder, put_blob, put_length};

const MAX_HOST_LEN: usize = 1024;
const SOCKADDR_LEN: usize = 128;
const ADDRESS_LEN: usize = SOCKADDR_LEN + 8;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;

pub(crate) const MAX_PEER_ADDRESS_LEN: usize =
    8 + MAX_HOST_LEN + 8 + ADDRESS_LEN + 8 * MAX_WORLD_SIZE;

/// The first bytes on a connection between two ranks, which tell the listener who has dialled.
pub(crate) type ConnectToken = [u8; 8];

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct PeerAddress<'a> {
    pub(crate) address: SocketAddr,
    /// The token for each rank. Gloo may leave this empty, and then each rank sends its own number.
    pub(crate) tokens: &'a [ConnectToken],
}

/// Returns the token that our own entries ask `rank` to send.
pub(crate) fn token_of(rank: usize) -> ConnectToken {
    (rank as u64).to_ne_bytes()
}

pub(crate) fn encode(host: &[u8], address: SocketAddr, world_size: usize) -> Vec<u8> {
    let mut sockaddr = Vec::with_capacity(ADDRESS_LEN);
    sockaddr.extend(if address.is_ipv4() { AF_INET } else { AF_INET6 }.to_ne_bytes());
    sockaddr.extend(address.port().to_be_bytes());
    match address {
        SocketAddr::V4(address) => sockaddr.extend(address.ip().octets()),
        SocketAddr::V6(address) => {
            sockaddr.extend([0; 4]);
            sockaddr.extend(address.ip().octets());
            sockaddr.extend(address.scope_id().to_ne_bytes());
        }
    }
    sockaddr.resize(SOCKADDR_LEN, 0);
    sockaddr.extend((-1_i64).to_ne_bytes());

    let mut entry = Vec::new();
    put_blob(&mut entry, host);
    put_blob(&mut entry, &sockaddr);
    (0..world_size).for_each(|rank| put_length(&mut entry, rank));
    entry
}

pub(crate) fn decode(bytes: &[u8]) -> Result<PeerAddress<'_>, DecodeError> {
    let mut entry = Decoder::new(bytes);
    entry.blob(MAX_HOST_LEN)?;
    let sockaddr = entry.blob(ADDRESS_LEN)?;
    let ((tokens, []), ADDRESS_LEN) = (entry.rest().as_chunks(), sockaddr.len()) else {
        return Err(DecodeError::Invalid);
    };
    let mut sockaddr = Decoder::new(sockaddr);
    let family = u16::from_ne_bytes(sockaddr.array()?);
    let port = u16::from_be_bytes(sockaddr.array()?);
    let address = match family {
        AF_INET => SocketAddr::from((sockaddr.array::<4>()?, port)),
        AF_INET6 => {
            let (_flow, ip) = (sockaddr.array::<4>()?, sockaddr.array::<16>()?);
            SocketAddrV6::new(ip.into(), port, 0, u32::from_ne_bytes(sockaddr.array()?)).into()
        }
        _ => return Err(DecodeError::Invalid),
    };
    Ok(PeerAddress { address, tokens })
}

/// Of two ranks, the one with the greater key dials. Gloo compares ports without converting them
/// from network byte order.
pub(crate) fn dialling_key(address: SocketAddr) -> (IpAddr, u16) {
    (address.ip(), address.port().to_be())
}
