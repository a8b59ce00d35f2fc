//! The eigenvalues of a diagonal matrix plus `z z'`, which are the roots of `1 + Σ z[i]² / (pole[i] - x)`.
//!
//! A root is kept as its distance from the nearest pole, so that its distances from all poles are accurate. Weights
//! that are recomputed from those distances make the eigenvectors orthogonal (Gu and Eisenstat).

const LANES: usize = 8;

#[derive(Clone, Copy)]
pub struct Poles<'a> {
    /// They ascend strictly.
    pub values: &'a [f64],
    /// Whether the poles are the squares of the values.
    pub squared: bool,
}

/// The value whose pole is nearest, and the distance from that pole.
#[derive(Clone, Copy, Default)]
pub struct Root {
    pub origin: f64,
    pub offset: f64,
}

impl Poles<'_> {
    /// How far the pole of `value` lies above a root.
    #[inline(always)]
    pub fn gap(self, value: f64, Root { origin, offset }: Root) -> f64 {
        (value - origin) * if self.squared { value + origin } else { 1.0 } - offset
    }

    pub fn value(self, Root { origin, offset }: Root) -> f64 {
        if self.squared { (origin * origin + offset).sqrt() } else { origin + offset }
    }

    /// Some terms of the function, and their slope.
    #[inline(always)]
    fn terms(self, values: &[f64], z: &[f64], root: Root) -> [f64; 2] {
        let (mut sums, mut slopes) = ([0.0; LANES], [0.0; LANES]);
        let ((groups, rest), (weights, last_weights)) = (values.as_chunks::<LANES>(), z.as_chunks::<LANES>());
        for (values, z) in groups.iter().zip(weights) {
            for lane in 0..LANES {
                let ratio = z[lane] / self.gap(values[lane], root);
                sums[lane] += ratio * z[lane];
                slopes[lane] += ratio * ratio;
            }
        }
        let (mut sum, mut slope) = (sums.iter().sum(), slopes.iter().sum());
        for (&value, &z) in rest.iter().zip(last_weights) {
            let ratio = z / self.gap(value, root);
            (sum, slope) = (sum + ratio * z, slope + ratio * ratio);
        }
        [sum, slope]
    }

    /// The root above pole `at`. Each step solves a model that has only the two poles around the root, and bisects if
    /// that leaves the interval that is known to hold it.
    #[inline(always)]
    pub fn root(self, z: &[f64], at: usize, accuracy: f64) -> Root {
        let (values, next) = (self.values, self.values.get(at + 1).copied());
        let mut root = Root { origin: values[at], offset: 0.0 };
        let width = next.map_or_else(|| z.iter().map(|z| z * z).sum(), |next| self.gap(next, root));
        let (mut low, mut high) = (0.0, if next.is_some() { width } else { 2.0 * width });
        root.offset = high / 2.0;
        for step in 0..200 {
            let [below, below_slope] = self.terms(&values[..=at], &z[..=at], root);
            let [above, above_slope] = self.terms(&values[at + 1..], &z[at + 1..], root);
            let total = 1.0 + below + above;
            if total.abs() <= accuracy * (1.0 - below + above) {
                break;
            }
            if let (0, true, Some(next)) = (step, total < 0.0, next) {
                (root, high) = (Root { origin: next, offset: -width / 2.0 }, 0.0);
            }
            *if total < 0.0 { &mut low } else { &mut high } = root.offset;
            let (down, up) = (self.gap(values[at], root), next.map_or(0.0, |next| self.gap(next, root)));
            let level = total - below_slope * down - above_slope * up;
            let weights = [below_slope * down * down, above_slope * up * up];
            let (near, far) = if high > 0.0 { (weights[0], width) } else { (weights[1], -width) };
            let middle = level * far + weights[0] + weights[1];
            let spread = (middle * middle - 4.0 * level * near * far).abs().sqrt();
            let modelled = match next {
                None => near / level,
                Some(_) if middle > 0.0 => 2.0 * near * far / (middle + spread),
                Some(_) => (middle - spread) / (2.0 * level),
            };
            if (modelled - root.offset).abs() <= 2.0 * f64::EPSILON * root.offset.abs() {
                break;
            }
            root.offset = if low < modelled && modelled < high { modelled } else { (low + high) / 2.0 };
        }
        root
    }

    /// Replaces `z` by the weights for which the computed roots are exact.
    #[inline(always)]
    pub fn reweigh(self, roots: &[Root], z: &mut [f64]) {
        let mut products = vec![1.0; z.len()];
        for (at, (&root, &origin)) in roots.iter().zip(self.values).enumerate() {
            let own = products[at] * self.gap(origin, root);
            for (product, &value) in products.iter_mut().zip(self.values) {
                *product *= self.gap(value, root) / self.gap(value, Root { origin, offset: 0.0 });
            }
            products[at] = own;
        }
        z.iter_mut().zip(products).for_each(|(z, product)| *z = product.abs().sqrt().copysign(*z));
    }
}
