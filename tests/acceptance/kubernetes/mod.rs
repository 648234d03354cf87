pub mod long_apply;
