//! cuvet's PTX parser.
