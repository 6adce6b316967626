//! Life and death: what the rules alone make sure of, and what an estimate of the owners implies.

use super::points::Points;
use super::{Color, Position};

/// An estimate of who will own each point, from 1 for Black to -1 for White.
pub(crate) type Ownership = [f32];

impl Position {
    /// The chains of `color` that live even if it never moves again (Benson, 1976), and the regions
    /// among them that have no room for two eyes of the other's.
    pub(super) fn safe_area(&self, color: Color) -> Points {
        let mut alive = self.stones(color);
        let mut regions = Vec::from_iter((Points::board(self.size()) - alive).parts());
        loop {
            let has_two_eyes = |chain: &Points| {
                let around = chain.neighbours();
                let is_vital = |region: &&Points| ((**region & self.empty()) - around).is_empty();
                regions.iter().filter(is_vital).nth(1).is_some()
            };
            let doubtful = Points::union(alive.parts().filter(|chain| !has_two_eyes(chain)));
            if doubtful.is_empty() {
                break;
            }
            alive = alive - doubtful;
            regions.retain(|region| (region.neighbours() & doubtful).is_empty());
        }
        let is_narrow = |region: &Points| (*region - alive.neighbours()).count() <= 1;
        alive | Points::union(regions.into_iter().filter(is_narrow))
    }

    /// Puts what is sure in place of the estimate.
    pub(crate) fn correct(&self, ownership: &mut Ownership) {
        for color in Color::BOTH {
            self.safe_area(color).for_each(self.size(), |point| ownership[point] = color.sign());
        }
    }

    /// The stones of the chains that the other side is expected to own.
    pub(crate) fn dead_stones(&self, ownership: &Ownership) -> Vec<usize> {
        self.dead(ownership).numbers(self.size())
    }

    /// The empty points of the regions that `color` alone surrounds once the dead stones are off.
    /// It is expected to own each region, and each chain around it, by more than `least`.
    pub(crate) fn territory(&self, color: Color, ownership: &Ownership, least: f32) -> Vec<usize> {
        let mut living = *self;
        living.set(self.dead(ownership), None);
        let stones = living.stones(color);
        let is_settled = |region: &Points| {
            let walls = (region.neighbours() & stones).spread(stones).parts();
            walls.chain([*region]).all(|it| self.hold(color, it, ownership) > least)
        };
        let regions = (living.area_of(color) & living.empty()).parts();
        (Points::union(regions.filter(is_settled)) & self.empty()).numbers(self.size())
    }

    /// The points on which `color` may have to play to capture the dead stones: their regions, and
    /// the liberties of its chains around them that are too short of those to approach.
    pub(crate) fn around_dead_stones(&self, color: Color, ownership: &Ownership) -> Vec<usize> {
        let own = self.stones(color);
        let regions = (self.dead(ownership) - own).spread(self.empty());
        let walls = (regions.neighbours() & own).spread(own).parts();
        let scarce = walls.map(|chain| self.liberties(chain)).filter(|it| it.count() <= 3);
        (regions & self.empty() | Points::union(scarce)).numbers(self.size())
    }

    /// Whether `point` touches living stones of both colours.
    pub(crate) fn is_dame(&self, point: usize, ownership: &Ownership) -> bool {
        let around = Points::one(point, self.size()).neighbours() - self.dead(ownership);
        Color::BOTH.iter().all(|&color| !(around & self.stones(color)).is_empty())
    }

    /// The stones that `color` would leave with one liberty by playing on `point`.
    pub(crate) fn self_atari(&self, color: Color, point: usize) -> usize {
        let stone = Points::one(point, self.size());
        let mut next = *self;
        next.place(color, stone);
        let chain = stone.spread(next.stones(color));
        if next.liberties(chain).count() <= 1 { chain.count() } else { 0 }
    }

    fn dead(&self, ownership: &Ownership) -> Points {
        let dead = |color| {
            self.stones(color)
                .parts()
                .filter(move |&chain| self.hold(color, chain, ownership) < 0.0)
        };
        Points::union(Color::BOTH.into_iter().flat_map(dead))
    }

    /// The mean ownership of `points`, for `color`.
    fn hold(&self, color: Color, points: Points, ownership: &Ownership) -> f32 {
        let mut sum = 0.0;
        points.for_each(self.size(), |point| sum += ownership[point]);
        color.sign() * sum / points.count() as f32
    }
}
