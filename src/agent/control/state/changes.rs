//! When each topic last changed, and which of them a command has changed.

use super::variable_index::folders_of;
use super::{State, Topic};

impl State {
    /// An index after which the topic has not changed. It is that of the topic's whole table if the
    /// state keeps no closer one, as for something that does not exist.
    pub fn index_of(&self, topic: &Topic) -> u64 {
        match topic {
            Topic::Everything | Topic::Departures | Topic::Assignment(_) => self.index,
            Topic::Machines => self.nodes_index,
            Topic::Jobs => self.jobs_index,
            Topic::Job(key) => self.entry(key).map_or(self.jobs_index, |it| it.modify_index),
            Topic::VariableFolder(_) => self.variables_index,
            Topic::Variable(namespace, path) => {
                self.variable(namespace, path).map_or(self.variables_index, |it| it.modify_index)
            }
            Topic::Services => self.services_index,
            Topic::Service(name) => {
                self.derived.services.index_of(name).unwrap_or(self.services_index)
            }
            Topic::Volumes => self.volumes_index,
        }
    }

    /// The topics that the last command has changed. Some may be there twice.
    pub fn take_changed_topics(&mut self) -> Vec<Topic> {
        std::mem::take(&mut self.derived.changed_topics)
    }

    pub(super) fn note_change(&mut self, topic: Topic) {
        self.derived.changed_topics.push(topic);
    }

    /// Call this once a command has been applied.
    pub(super) fn note_changed_tables(&mut self) {
        for table in
            [Topic::Everything, Topic::Machines, Topic::Jobs, Topic::Services, Topic::Volumes]
        {
            if self.index_of(&table) == self.index {
                self.note_change(table);
            }
        }
    }

    pub(super) fn note_changed_variable(&mut self, namespace: &str, path: &str) {
        self.variables_index = self.index;
        self.note_change(Topic::Variable(namespace.to_owned(), path.to_owned()));
        for folder in folders_of(path) {
            self.note_change(Topic::VariableFolder(folder.to_owned()));
        }
    }
}
