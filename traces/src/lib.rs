//! cuvet's event model and trace format.
