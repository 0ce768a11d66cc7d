//! Images in a form that every provider takes. One that a provider refuses would fail every later
//! request of its conversation.

use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::{Content, ToolError, ToolOutput};

/// The memory that the images which are being decoded share. A larger one is decoded alone.
pub(super) const ROOM_MIB: u32 = 256;
const MAX_SIDE: u32 = 2000;
/// Five million bytes in base64.
const MAX_IMAGE_BYTES: usize = 3_750_000;

/// The file as an image, if it is one.
pub(super) fn show(mut file: &File, room: &Semaphore) -> Result<Option<ToolOutput>, ToolError> {
    let reader = ImageReader::new(BufReader::new(file)).with_guessed_format()?;
    let (Some(format), Ok((width, height))) = (reader.format(), reader.into_dimensions()) else {
        return Ok(None);
    };
    let mebibytes = (u64::from(width) * u64::from(height)) >> 18;
    let _room =
        Handle::current().block_on(room.acquire_many(mebibytes.min(ROOM_MIB.into()) as u32))?;
    file.rewind()?;
    let mut about = format!("An image of {width} by {height} pixels.");
    let fits = format != ImageFormat::Bmp
        && width.max(height) <= MAX_SIDE
        && file.metadata()?.len() <= MAX_IMAGE_BYTES as u64;
    // Decoded even if it fits, since only that shows whether it is whole.
    let image = decode(file, format)?;
    let (bytes, format) = if fits {
        file.rewind()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        (bytes, format)
    } else {
        let (image, bytes, format) = shrink(image)?;
        about += &format!(" Shown at {} by {}.", image.width(), image.height());
        (bytes, format)
    };
    Ok(Some(
        vec![Content::text(about), Content::image(STANDARD.encode(bytes), format.to_mime_type())]
            .into(),
    ))
}

fn decode(file: &File, format: ImageFormat) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::with_format(BufReader::new(file), format).into_decoder()?;
    // A small file can claim any size.
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    if image.width().max(image.height()) > MAX_SIDE {
        image = image.thumbnail(MAX_SIDE, MAX_SIDE);
    }
    image.apply_orientation(orientation);
    Ok(image)
}

fn shrink(mut image: DynamicImage) -> ImageResult<(DynamicImage, Vec<u8>, ImageFormat)> {
    loop {
        for format in [ImageFormat::Png, ImageFormat::Jpeg] {
            let mut bytes = Vec::new();
            image.write_to(Cursor::new(&mut bytes), format)?;
            if bytes.len() <= MAX_IMAGE_BYTES {
                return Ok((image, bytes, format));
            }
        }
        image = image.thumbnail(image.width() / 2 + 1, image.height() / 2 + 1);
    }
}
