//! Private readers, exposed to the fuzz targets.
