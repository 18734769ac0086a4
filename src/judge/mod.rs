pub mod kinks;
