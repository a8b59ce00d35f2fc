//! Collectives by copies between the devices of one process. Each member fetches what it needs.

use std::ops::Range;

use tenon_ir::{Exchange, MemorySpace, Reduction};
use tenon_sdk::{Error, Result};

use super::member::{Offers, Part};
use super::party::Offer;
use crate::device::Place;
use crate::links::{Arithmetic, Fold};
use crate::memory::Block;

impl Part<'_> {
    /// # Safety
    ///
    /// As for [`Member::exchange`](super::Member::exchange), and the input is complete.
    pub async unsafe fn between_peers(&self, arithmetic: &dyn Arithmetic, own: Offer) -> Result<()> {
        let ((offers, _), owner) = (self.open(own).await?, self.member.owner());
        // SAFETY: by each member's caller, and none leaves before all have done their work. A member writes only its own
        // output. In an all-reduce it first writes the piece that only it reads, and the rest once that has been read.
        unsafe {
            match self.kind.exchange {
                Exchange::ReduceScatter(reduction) => {
                    self.together(self.fold(arithmetic, reduction, own, &offers)).await
                }
                Exchange::AllReduce(reduction) => {
                    let reduced = self.together(self.fold(arithmetic, reduction, own, &offers)).await;
                    // Members may learn of a failure at different times, so all come to the next meeting regardless.
                    let share = async {
                        reduced?;
                        for from in self.positions().skip(1) {
                            let (piece, to) = (self.piece(from, from), own.output.offset(self.offset(from)));
                            self.fetch(from, offers[from].map(|offer| offer.output), piece, to).await?;
                        }
                        Ok(())
                    };
                    self.together(share).await
                }
                _ if self.gets_zeros() => {
                    let clear = || arithmetic.clear(owner.index, own.output.address, self.kind.bytes);
                    self.together(async { owner.complete(clear()).await }).await
                }
                _ => self.together(self.fetch_all(&offers, |from| own.output.offset(self.offset(from)))).await,
            }
        }
    }

    /// # Safety
    ///
    /// Every offer stands until the group's next meeting.
    async unsafe fn fold(
        &self,
        arithmetic: &dyn Arithmetic,
        reduction: Reduction,
        own: Offer,
        offers: &Offers,
    ) -> Result<()> {
        let Some(piece) = self.piece(self.position, self.position) else { return Ok(()) };
        let (owner, element) = (self.member.owner(), self.kind.element);
        let pieces = Block::allocate(owner, MemorySpace::Device, self.size() * piece.len())?;
        let fold = Fold { reduction, element, parts: self.size(), elements: piece.len() / element.bytes() };
        let to = own.output.address.offset(self.offset(self.position));
        // SAFETY: by the caller, and the block has room for every piece and outlives the work.
        unsafe {
            self.fetch_all(offers, |from| pieces.place().offset(from * piece.len())).await?;
            owner.complete(arithmetic.fold(owner.index, fold, pieces.place().address, to)).await
        }
    }

    /// Fetches this member's piece of every input.
    ///
    /// # Safety
    ///
    /// Every offer stands, and each place has room.
    async unsafe fn fetch_all(&self, offers: &Offers, place: impl Fn(usize) -> Place) -> Result<()> {
        for from in self.positions() {
            let (input, piece) = (offers[from].map(|offer| offer.input), self.piece(from, self.position));
            // SAFETY: by the caller.
            unsafe { self.fetch(from, input, piece, place(from)) }.await?;
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The array is one of that member's, nothing writes the piece, and `to` has room.
    async unsafe fn fetch(
        &self,
        from: usize,
        array: Option<Place>,
        piece: Option<Range<usize>>,
        to: Place,
    ) -> Result<()> {
        let Some(piece) = piece else { return Ok(()) };
        let Some((seat, array)) = self.group.seats[from].zip(array) else {
            return Err(Error::internal("peer copies do not reach another process"));
        };
        let source = &self.member.exchanges.devices[seat];
        // SAFETY: by the caller.
        unsafe { self.member.owner().fetch(source, array.offset(piece.start), to, piece.len()) }.await
    }
}
