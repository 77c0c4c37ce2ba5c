//! Lays a graph out in columns, so that every edge points to the right.

use std::collections::{BTreeMap, BTreeSet};

/// For each node, those that it comes after.
pub type Edges<K> = BTreeMap<K, BTreeSet<K>>;

/// The parts that no edge joins, each as its columns. A node is one column after the last that it comes after.
pub fn layouts<K: Ord>(edges: &Edges<K>) -> Vec<Vec<Vec<&K>>> {
    let mut neighbours = BTreeMap::<&K, Vec<&K>>::new();
    for (later, earlier) in
        edges.iter().flat_map(|(later, all)| all.iter().map(move |it| (later, it)))
    {
        neighbours.entry(later).or_default().push(earlier);
        neighbours.entry(earlier).or_default().push(later);
    }
    let (mut seen, mut parts) = (BTreeSet::new(), Vec::new());
    for &start in neighbours.keys() {
        let (mut part, mut open) = (Vec::new(), vec![start]);
        while let Some(node) = open.pop() {
            if seen.insert(node) {
                part.push(node);
                open.extend(&neighbours[node]);
            }
        }
        parts.extend((!part.is_empty()).then(|| columns(part, edges, &neighbours)));
    }
    parts
}

fn columns<'a, K: Ord>(
    part: Vec<&'a K>,
    edges: &'a Edges<K>,
    neighbours: &BTreeMap<&'a K, Vec<&'a K>>,
) -> Vec<Vec<&'a K>> {
    let before = |node: &K| edges.get(node).into_iter().flatten();
    let mut waiting = BTreeMap::from_iter(part.into_iter().map(|it| (it, before(it).count())));
    let mut column = Vec::from_iter(waiting.extract_if(.., |_, left| *left == 0).map(|it| it.0));
    let (mut all, mut rows) = (Vec::new(), BTreeMap::new());
    while !column.is_empty() {
        // Near those that it comes after, so that few edges cross.
        let mean_row = |node: &K| {
            before(node).filter_map(|it| rows.get(it)).sum::<usize>() * 8
                / before(node).count().max(1)
        };
        column.sort_by_cached_key(|it| (mean_row(it), *it));
        rows.extend(column.iter().copied().zip(0..));
        let mut next = Vec::new();
        for (done, later) in column.iter().flat_map(|done| {
            BTreeSet::from_iter(&neighbours[done]).into_iter().map(move |it| (*done, *it))
        }) {
            if let Some(left) = waiting
                .get_mut(later)
                .filter(|_| edges.get(later).is_some_and(|it| it.contains(done)))
            {
                *left -= 1;
                next.extend((*left == 0).then_some(later));
            }
        }
        next.iter().for_each(|it| _ = waiting.remove(it));
        all.push(std::mem::replace(&mut column, next));
    }
    // Records from different commits can form a circle.
    all.extend((!waiting.is_empty()).then(|| waiting.into_keys().collect()));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_is_drawn_once_and_after_all_that_it_waits_for() {
        let edges =
            [("web", "db migrate"), ("migrate", "db"), ("a", "b"), ("b", "a"), ("alone", "")];
        let edges =
            Edges::from_iter(edges.map(|(job, after)| (job, after.split_whitespace().collect())));
        assert_eq!(
            layouts(&edges),
            [vec![vec![&"a", &"b"]], vec![vec![&"db"], vec![&"migrate"], vec![&"web"]]]
        );
    }
}
